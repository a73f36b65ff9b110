"""A model as an ONNX file, a plain plan or a saved model."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from mxtrt.dispatch.target import choose_target, parse_ctx
from mxtrt.engine.library import describe
from mxtrt.engine.onnx_file import build_engine
from mxtrt.errors import InputError
from mxtrt.exporting import write_onnx, write_plan, write_saved
from mxtrt.tools.request import ONNX_FILE, PLAN, SAVED, Request


@dataclass(frozen=True)
class Written:
    path: str
    kind: str
    precision: str
    size: int
    detail: str

    @classmethod
    def of(cls, path: Path, kind: str, request: Request, detail: str) -> "Written":
        return cls(str(path), kind, request.chosen_precision, path.stat().st_size, detail)

    def __str__(self) -> str:
        what = f"{self.kind}, {self.precision}, {self.size / 1e6:.1f} MB"
        return f"Wrote {self.path}: {what}, {self.detail}"


def export_file(request: Request, path: Path, opset: int) -> Written:
    write_onnx(request.complete(), path, request.chosen_precision, opset)
    return Written.of(path, ONNX_FILE, request, f"opset {opset}")


def build_plan_file(request: Request, path: Path, workspace: int | None = None) -> Written:
    precision = request.chosen_precision
    with _building_for(request.ctx):
        if request.kind == ONNX_FILE:
            shapes = {name: list(zip(*limits)) for name, limits in request.shapes.items()}
            build_engine(
                request.path, path, shapes=shapes, precision=precision, workspace=workspace
            )
        else:
            write_plan(request.complete(), path, precision, workspace)
    return Written.of(path, PLAN, request, f"for {describe()}")


def build_saved_file(request: Request, path: Path) -> Written:
    """With a device to run on, the engines are verified now. Otherwise they are when loaded."""
    prepared = request.complete()
    if request.ctx is None and not choose_target(None, "auto").gpu:
        write_saved(prepared, path, request.chosen_precision)
        return Written.of(path, SAVED, request, f"for {describe()}, to be verified when loaded")
    with replace(request, shapes=prepared.limits).open() as model:
        model.save(path)
        report = model.report
    engines = "no engines" if report.backend == "cpu" else f"for {report.library}"
    checked = "not verified" if report.error is None else f"verified to {report.error:.1e}"
    return Written.of(path, SAVED, request, f"{engines}, {checked}")


def _building_for(ctx: str | None) -> AbstractContextManager[object]:
    """TensorRT builds for the GPU whose context is current."""
    if ctx is not None and parse_ctx(ctx) is None:
        raise InputError("a plan runs only on a GPU; leave --ctx cpu out, or use `mxtrt export`")
    if not (gpu := choose_target(ctx, "auto").gpu):
        return nullcontext()
    from mxtrt.runtime.cuda import context

    return context(gpu.index)
