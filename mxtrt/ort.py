"""Sessions on ONNX Runtime's CPU provider."""

from typing import Any

_WORTH_THREADS = 1 << 16  # bytes of model


def cpu_session(model: bytes | str, *, transient: bool = False) -> Any:
    """A quiet session. A `transient` one is for few runs: it starts fast, and fuses nothing."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if transient:
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.intra_op_num_threads = 0 if len(model) > _WORTH_THREADS else 1
        options.enable_cpu_mem_arena = False
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # ONNX Runtime 1.23 changes a pooling's result when it merges the padding before it.
    return ort.InferenceSession(
        model, options, providers=["CPUExecutionProvider"], disabled_optimizers=["Pad_Fusion"]
    )
