"""Compiles CUDA to machine code with NVRTC, which takes a tenth of nvcc's time and needs no host compiler."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from irtool.diagnostics import UsageError
from irtool.runtime.cache import cached

_REMEDY = "in irtool's folder, run `pip install '.[cuda]'`"


@cache
def _library() -> tuple[Any, str]:
    """Return NVRTC, and the folder of CUDA's headers."""
    try:
        from cuda.bindings import nvrtc
        from cuda.pathfinder import find_nvidia_header_directory

        nvrtc.nvrtcVersion()
        headers = find_nvidia_header_directory("cudart")
    except (ImportError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise UsageError(f"the backend cuda needs the compiler NVRTC ({reason}): {_REMEDY}") from None
    if not headers:
        raise UsageError(f"the compiler NVRTC needs CUDA's headers: {_REMEDY}")
    return nvrtc, headers


def require_compiler(sm: int) -> None:
    nvrtc, _ = _library()
    if sm not in nvrtc.nvrtcGetSupportedArchs()[1]:
        version = ".".join(map(str, nvrtc.nvrtcVersion()[1:]))
        raise UsageError(f"NVRTC {version} cannot compile for this device's sm_{sm}: install a version that can")


def compile_cuda(text: str, sm: int, flags: Sequence[str] = ("--fmad=false",)) -> bytes:
    """Return a cubin. By default a product and a sum are each rounded, as on every backend."""
    nvrtc, headers = _library()
    # NVRTC's own cache would start the driver in this process.
    options = [f"--gpu-architecture=sm_{sm}", "--std=c++17", f"--include-path={headers}", "--no-cache", *flags]

    def make(output: Path) -> None:
        _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"emitted.cu", 0, [], [])
        try:
            if nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])[0]:
                log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
                nvrtc.nvrtcGetProgramLog(program, log)
                raise RuntimeError(f"the emitted code does not compile: {log.decode(errors='replace').strip(chr(0))}")
            cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
            nvrtc.nvrtcGetCUBIN(program, cubin)
            output.write_bytes(cubin)
        finally:
            nvrtc.nvrtcDestroyProgram(program)

    return cached((text, options, nvrtc.nvrtcVersion()[1:]), ".cubin", make).read_bytes()
