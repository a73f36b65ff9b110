"""Sessions on ONNX Runtime's CPU provider."""

from typing import Any


def cpu_session(model: bytes | str, *, transient: bool = False) -> Any:
    """A quiet session. A `transient` one keeps no threads and no memory between runs."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if transient:
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
