"""Copies an array in host memory on several cores: one moves less than the GPU can take.

Python's threads need 0.1 ms each to wake and to pass the GIL, which is as long as the copy. So the
copy is a one-node model, run by ONNX Runtime's thread pool.
"""

import itertools
import os
from functools import cache
from typing import Any

import numpy as np

_PARALLEL_BYTES = 1 << 19
_MAX_THREADS = 8
_SPIN_MICROSECONDS = 2000  # how long the threads stay awake for the next call
_copies = itertools.count()


def stage(source: np.ndarray, target: np.ndarray) -> None:
    """`target[...] = source`."""
    is_plain = source.dtype == target.dtype and source.flags.c_contiguous
    # A process that makes one call should not wait for ONNX Runtime to import.
    if target.nbytes < _PARALLEL_BYTES or not is_plain or not next(_copies):
        np.copyto(target, source, casting="unsafe")
        return
    session, size = _copier(), [target.nbytes]
    binding = session.io_binding()
    binding.bind_input("source", "cpu", 0, np.uint8, size, source.ctypes.data)
    binding.bind_output("copy", "cpu", 0, np.uint8, size, target.ctypes.data)
    session.run_with_iobinding(binding)


@cache
def _copier() -> Any:
    import onnx.parser
    import onnxruntime as ort

    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]>'
        "copier (uint8[N] source) => (uint8[N] copy) { copy = Concat<axis = 0>(source) }"
    )
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    options = ort.SessionOptions()
    options.intra_op_num_threads = min(max((cores or 1) // 2, 1), _MAX_THREADS)
    options.add_session_config_entry("session.intra_op.spin_duration_us", str(_SPIN_MICROSECONDS))
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
