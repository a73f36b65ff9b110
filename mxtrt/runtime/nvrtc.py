"""Compiles our kernels. It needs no GPU."""

from importlib import resources

from mxtrt.engine.cache import Cache, content_key
from mxtrt.errors import BuildError


def cubin(name: str, capability: tuple[int, int], cache: Cache) -> bytes:
    """The machine code of `name`.cu for one kind of GPU."""
    source = resources.files("mxtrt.runtime").joinpath(f"{name}.cu").read_text("utf-8")
    arch = "sm_{}{}".format(*capability)
    key = content_key("cubin", source, arch)
    if entry := cache.get(key):
        return bytes(entry[1]["cubin"])
    try:
        from cuda.core import Program, ProgramOptions

        # Without fused multiply-add, overlaps round exactly as they do in MXNet on the CPU.
        options = ProgramOptions(
            arch=arch,
            std="c++17",
            fma=False,
            name=f"{name}.cu",
            device_as_default_execution_space=True,
        )
        code = bytes(Program(source, "c++", options).compile("cubin").code)
    except Exception as error:  # a missing package, a missing library, or NVRTC's refusal
        raise BuildError(
            f"NVRTC could not compile {name}.cu for {arch}: {error}\n"
            "Run `mxtrt doctor`. GPUs before Turing need the CUDA 12 extras."
        ) from error
    cache.put(key, {}, {"cubin": code})
    return code
