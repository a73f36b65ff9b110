"""MXNet's .params files, as every release has written them."""

import io
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mxtrt.errors import ModelFileError
from mxtrt.graph.attrs import DTYPES
from mxtrt.graph.core import BATCH_NORMS, Graph
from mxtrt.graph.files import HEAD_BYTES, MAX_PARAMS_BYTES, lookalike, read_file

MAX_ARRAYS = 1_000_000
MAX_RANK = 32
# Sparse and compressed arrays take more room in memory than in the file: at most this much more.
MAX_EXPANSION_BYTES = 4 << 30

_LIST = 0x112
_LIST_START = struct.pack("<Q", _LIST)
_NPZ_START = b"PK"  # What MXNet 2 writes in NumPy mode.
_WIDE_DIMS, _WITH_STORAGE, _WITH_SCALARS = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_BFLOAT16 = len(DTYPES)
_DENSE, _ROW_SPARSE, _CSR = range(3)  # Also the number of index arrays.
_CPU = (1, 0)
_NPY_HEADERS = {1: np.lib.format.read_array_header_1_0, 2: np.lib.format.read_array_header_2_0}
# What zipfile, NumPy's header parser and indexing raise for damaged bytes.
_DAMAGE = (
    *(ValueError, LookupError, TypeError, OverflowError, EOFError, RuntimeError, SyntaxError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


def load_params(path: Path) -> dict[str, np.ndarray]:
    """The arrays of the .params file at `path`, under their stored names."""
    return parse_params(read_file(path, MAX_PARAMS_BYTES, (_LIST_START, _NPZ_START)), str(path))


def parse_params(buffer: bytes | bytearray | memoryview, source: str) -> dict[str, np.ndarray]:
    """The arrays of a .params file under their stored names. `source` names it in errors.

    Dense arrays are views of `buffer`. Sparse ones become dense, and bfloat16 becomes float32.
    """
    reader = _Reader(buffer)
    head = bytes(reader.view[:HEAD_BYTES])
    try:
        if head.startswith(_LIST_START):
            return reader.named_arrays()
        if head.startswith(_NPZ_START):
            return reader.npz()
    except _DAMAGE as error:
        raise ModelFileError(
            f"{source} is not a usable weights file: {error}. Download or export it again."
        ) from None
    problem = "is not an MXNet weights file. Use the .params that was saved with the symbol."
    if b'"nodes"' in head:
        problem = "holds a symbol, not weights. Give the symbol first and the weights second."
    raise ModelFileError(f"{source} {lookalike(head) or problem}")


def dump_params(params: Mapping[str, np.ndarray]) -> bytes:
    """A .params file that MXNet 0.12 and later load (scalars: 1.5 and later, in NumPy mode)."""
    parts: list[Any] = [struct.pack("<3Q", _LIST, 0, len(params))]
    for name, array in params.items():
        if array.dtype not in DTYPES:
            raise ModelFileError(f"MXNet cannot store {name!r} as {array.dtype}. Cast it first.")
        form = _WITH_STORAGE if array.ndim else _WITH_SCALARS
        header = (form, _DENSE, array.ndim, *array.shape, *_CPU, DTYPES.index(array.dtype))
        parts += [struct.pack(f"<I2i{array.ndim}q3i", *header), np.ravel(array).view(np.uint8)]
    parts.append(struct.pack("<Q", len(params)))
    for encoded in map(str.encode, params):
        parts += [struct.pack("<Q", len(encoded)), encoded]
    return b"".join(parts)


def aux_names(graph: Graph) -> set[str]:
    """The variables that MXNet lists as auxiliary states."""
    states = (edge.node for n in graph.nodes if n.op in BATCH_NORMS for edge in n.inputs[3:])
    return {node.name for node in states if node.is_variable}


def prefixed_params(graph: Graph) -> dict[str, np.ndarray]:
    """The weights of `graph` under the 'arg:' and 'aux:' names of a checkpoint."""
    aux = aux_names(graph)
    return {f"{'aux' if n in aux else 'arg'}:{n}": array for n, array in graph.params.items()}


class _Reader:
    """A cursor that checks every size against the file before it uses memory."""

    def __init__(self, buffer: bytes | bytearray | memoryview) -> None:
        self.view = memoryview(buffer).cast("B")
        self.offset = 0
        self.room = len(self.view) + MAX_EXPANSION_BYTES

    def take(self, size: int) -> memoryview:
        left = len(self.view) - self.offset
        if size > left:
            raise ValueError(
                f"it is cut short or damaged (byte {self.offset:,} starts a field of "
                f"{size:,} bytes, and {left:,} are left)"
            )
        self.offset += size
        return self.view[self.offset - size : self.offset]

    def unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def reserve(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise ValueError(f"it would grow by more than {MAX_EXPANSION_BYTES:,} bytes in memory")

    def named_arrays(self) -> dict[str, np.ndarray]:
        _, _, count = self.unpack("3Q")
        if count > MAX_ARRAYS:
            raise ValueError(f"it claims {count:,} arrays, and the limit is {MAX_ARRAYS:,}")
        arrays = [self.array() for _ in range(count)]
        if self.unpack("Q") != (count,):
            raise ValueError("its arrays have no names, as when a list is saved and not a dict")
        names = [str(self.take(*self.unpack("Q")), "utf-8") for _ in arrays]
        return {name: array for name, array in zip(names, arrays) if array is not None}

    def array(self) -> np.ndarray | None:
        """The next array, or None for a placeholder that holds nothing."""
        (form,) = self.unpack("I")
        (storage,) = self.unpack("i") if form in (_WITH_STORAGE, _WITH_SCALARS) else (_DENSE,)
        if storage not in (-1, _DENSE, _ROW_SPARSE, _CSR):
            raise ValueError(f"an array has the unknown storage type {storage}")
        stored_shape = self.shape() if storage > _DENSE else ()
        rank = self.unpack("i")[0] if _WIDE_DIMS <= form <= _WITH_SCALARS else form
        if rank == (-1 if form == _WITH_SCALARS else 0):
            return None
        shape = self.dims(rank, "q" if form >= _WIDE_DIMS else "I")
        _, _, flag = self.unpack("3i")
        if storage <= _DENSE:
            return self.values(flag, shape)
        layouts = [(self.unpack("i")[0], self.shape()) for _ in range(storage)]
        # The stored shape can be stale. The last index array says how many values were written.
        values = self.values(flag, (math.prod(layouts[-1][1]), *stored_shape[1:]))
        return self.densify(shape, values, [self.values(*layout) for layout in layouts])

    def shape(self) -> tuple[int, ...]:
        return self.dims(self.unpack("i")[0], "q")

    def dims(self, rank: int, code: str) -> tuple[int, ...]:
        if not 0 <= rank <= MAX_RANK:
            raise ValueError(f"an array claims {rank:,} dimensions, and the limit is {MAX_RANK}")
        shape = self.unpack(f"{rank}{code}")
        if min(shape, default=0) < 0:
            raise ValueError(f"an array claims the shape {shape}")
        return shape

    def values(self, flag: int, shape: tuple[int, ...]) -> np.ndarray:
        if not 0 <= flag <= _BFLOAT16:
            raise ValueError(f"an array has the unknown element type {flag}")
        dtype = np.dtype("u2") if flag == _BFLOAT16 else DTYPES[flag]
        array = np.frombuffer(self.take(math.prod(shape) * dtype.itemsize), dtype)
        if flag == _BFLOAT16:
            array = (array.astype("u4") << 16).view("f4")
        return np.require(array, requirements="A").reshape(shape)

    def densify(
        self, shape: tuple[int, ...], values: np.ndarray, indices: Sequence[np.ndarray]
    ) -> np.ndarray:
        self.reserve(math.prod(shape) * values.itemsize)
        dense = np.zeros(shape, values.dtype)
        if not (values.size and dense.size):
            return dense
        if len(indices) == _CSR:
            starts, columns = indices
            dense[np.searchsorted(starts, np.arange(len(columns)), "right") - 1, columns] = values
        else:
            dense[indices[0]] = values
        return dense

    def npz(self) -> dict[str, np.ndarray]:
        arrays = {}
        with zipfile.ZipFile(io.BytesIO(self.view)) as archive:
            for member in archive.infolist():
                if not member.filename.endswith(".npy"):
                    raise ValueError(f"it is a zip archive of {member.filename!r}; unpack it")
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError(f"{member.filename!r} has an unknown compression")
                self.reserve(member.file_size)
                with archive.open(member) as stream:
                    arrays[member.filename.removesuffix(".npy")] = _npy(stream)
        for name in [key.removesuffix("/format") for key in arrays if key.endswith("/format")]:
            is_csr = arrays.pop(f"{name}/format").item() == b"csr"
            parts = (
                ("shape", "data", "indptr", "indices") if is_csr else ("shape", "data", "indices")
            )
            shape, values, *indices = (arrays.pop(f"{name}/{part}") for part in parts)
            arrays[name] = self.densify(tuple(shape.tolist()), values, indices)
        for name, array in arrays.items():
            if array.dtype not in DTYPES:
                raise ValueError(f"{name!r} is an array of {array.dtype}")
        return arrays


def _npy(stream: Any) -> np.ndarray:
    """Like `np.load`, which would allocate whatever the header claims."""
    major, _ = np.lib.format.read_magic(stream)
    shape, is_fortran, dtype = _NPY_HEADERS[major](stream)
    return np.frombuffer(stream.read(), dtype).reshape(shape, order="F" if is_fortran else "C")
