"""All that differs between a TensorRT build of MXNet and any other."""

from typing import Any

from mxtrt.native.detect import native_problem


class Target:
    """TensorRT as a subgraph backend of MXNet. A subclass can put another backend in its place."""

    backend = "TensorRT"
    subgraph_op = "_TensorRT"
    device_type = "gpu"

    def problem(self, device: int) -> str | None:
        """Why this backend cannot run on `device`, or None."""
        return native_problem(device)

    def environment(self, precision: str) -> dict[str, str | None]:
        """The variables to set, or with None to remove, while MXNet partitions and binds."""
        return {
            "MXNET_TENSORRT_USE_FP16": str(int(precision == "fp16")),  # On by default before 1.8.
            "MXNET_SUBGRAPH_BACKEND": None,  # It would make bind() partition a second time.
        }

    def backend_symbol(self, symbol: Any) -> Any:
        """`symbol` partitioned, in MXNet 1.5 to 1.7."""
        return symbol.get_backend_symbol(self.backend)


TENSORRT = Target()
