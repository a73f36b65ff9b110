"""A network as an ONNX file, written straight from the weights' own memory."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from mxtrt.errors import TooLargeError
from mxtrt.export import semantics
from mxtrt.export.dims import Term
from mxtrt.export.values import Body, Network, Op, Value, ops_between
from mxtrt.files import atomic_write
from mxtrt.version import __version__

PROTOBUF_LIMIT = 2**31 - 1
_INLINE_BYTES = 1024  # shape operands must stay in the file, where inference can read them

Chunks = list[bytes | memoryview]


def to_bytes(network: Network) -> bytes:
    chunks = _Writer(network).chunks()
    if _length(chunks) > PROTOBUF_LIMIT:
        raise TooLargeError(
            "this model's weights are over 2 GB, the limit for running or verifying it on the CPU; "
            "use a GPU with verify=False, or export_onnx()"
        )
    return b"".join(chunks)


@contextmanager
def as_source(network: Network) -> Iterator[bytes | Path]:
    """The network as bytes or, over 2 GB, as a temporary file with external data."""
    chunks = _Writer(network).chunks()
    if _length(chunks) <= PROTOBUF_LIMIT:
        yield b"".join(chunks)
        return
    with tempfile.TemporaryDirectory(prefix="mxtrt-") as folder:
        write(network, Path(folder, "model.onnx"))
        yield Path(folder, "model.onnx")


def write(network: Network, path: Path, limit: int = PROTOBUF_LIMIT) -> None:
    """Write `path`. The weights of a model over `limit` bytes go to `path`.data beside it."""
    writer = _Writer(network)
    chunks = writer.chunks()
    with atomic_write(path) as file:
        if _length(chunks) > limit:
            data: Chunks = []
            chunks = writer.chunks(f"{path.name}.data", data)
            with atomic_write(path.with_name(f"{path.name}.data")) as data_file:
                data_file.writelines(data)
        file.writelines(chunks)


class _Writer:
    def __init__(self, network: Network) -> None:
        self.names = {value: name for name, value in network.inputs.items()}
        self.taken = {*network.inputs, *network.outputs}
        self.constants: dict[str, np.ndarray] = {}
        self.symbols = {
            e for v in network.inputs.values() for e in v.extents if isinstance(e, Term)
        }
        self.graph = self._graph(network.ops, network.inputs.items(), network.outputs.items())

    def chunks(self, location: str = "", external: Chunks | None = None) -> Chunks:
        # Protobuf would copy every weight twice, so the two fields around them are framed here.
        graph: Chunks = [self.graph.SerializeToString()]
        offset = 0
        for name, array in self.constants.items():
            tensor = onnx.TensorProto(
                name=name, dims=array.shape, data_type=semantics.element_type(array.dtype)
            )
            raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            payload = _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [raw])
            if external is not None and len(raw) > _INLINE_BYTES:
                tensor.data_location, payload = onnx.TensorProto.EXTERNAL, []
                for key, text in ("location", location), ("offset", offset), ("length", len(raw)):
                    tensor.external_data.add(key=key, value=str(text))
                external.append(raw)
                offset += len(raw)
            record: Chunks = [tensor.SerializeToString(), *payload]
            graph += _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, record)
        model = onnx.ModelProto(
            ir_version=semantics.IR_VERSION,
            opset_import=semantics.OPSETS,
            producer_name="mxtrt",
            producer_version=__version__,
        )
        return [model.SerializeToString(), *_field(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph)]

    def _graph(
        self,
        ops: Sequence[Op],
        inputs: Iterable[tuple[str, Value]],
        outputs: Iterable[tuple[str, Value]],
    ) -> onnx.GraphProto:
        outputs = list(outputs)
        made = {value for op in ops for value in op.outputs}
        for name, value in outputs:
            if value in made:
                self.names.setdefault(value, name)
        nodes = [self._node(op) for op in ops]
        for name, value in outputs:  # an input, a constant, or a value that has two names
            if self._name(value) != name:
                nodes.append(helper.make_node("Identity", [self._name(value)], [name]))
        return helper.make_graph(
            nodes, "mxtrt", [self._info(*i) for i in inputs], [self._info(*o) for o in outputs]
        )

    def _node(self, op: Op) -> onnx.NodeProto:
        inputs = [self._name(value) if value else "" for value in op.inputs]
        attrs = {k: self._body(v) if isinstance(v, Body) else v for k, v in op.attrs.items()}
        node = semantics.make_node(op.kind, inputs, [self._name(v) for v in op.outputs], attrs)
        node.name = self._fresh(f"{op.origin}/{op.kind}")
        return node

    def _body(self, body: Body) -> onnx.GraphProto:
        return self._graph(
            ops_between(body.inputs + body.captured, body.outputs),
            [(self._name(value), value) for value in body.inputs],
            [(self._fresh("next"), value) for value in body.outputs],
        )

    def _name(self, value: Value) -> str:
        if value not in self.names:
            self.names[value] = name = self._fresh(value.op.origin if value.op else "const")
            if value.const is not None:
                self.constants[name] = value.const
        return self.names[value]

    def _fresh(self, stem: str) -> str:
        name = f"{stem}_{len(self.taken)}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def _info(self, name: str, value: Value) -> onnx.ValueInfoProto:
        dims = [
            e if isinstance(e, int) else str(e) if e in self.symbols else None
            for e in value.extents
        ]
        return helper.make_tensor_value_info(name, semantics.element_type(value.dtype), dims)


def _length(chunks: Chunks) -> int:
    return sum(map(len, chunks))


def _field(number: int, payload: Chunks) -> Chunks:
    """A length-delimited protobuf field."""
    header, length = bytearray([number << 3 | 2]), _length(payload)
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return [bytes([*header, length]), *payload]
