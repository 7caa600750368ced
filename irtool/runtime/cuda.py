"""The backend `cuda`: the emitted kernels, compiled for the first GPU and launched through PyCUDA."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from irtool.analysis.accesses import written
from irtool.codegen.emitting import emit_program
from irtool.diagnostics import Code, Diagnostic, UsageError
from irtool.interp.interpreter import Outcome
from irtool.ir.nodes import Function
from irtool.runtime import device, images, nvrtc, remote
from irtool.runtime.backends import Job, require_kind
from irtool.runtime.images import LOCATE, Images
from irtool.runtime.messages import Device, DriverFault, Work
from irtool.runtime.plan import plan_launches
from irtool.target.devices import Target

MAX_ELEMENTS = images.MAX_ELEMENTS
COMPILES = True

# PyCUDA gives only the driver's words. A failed assertion is one of the rest.
_CODES: dict[str, Code] = {
    "illegal memory access": "out-of-bounds",
    "misaligned": "out-of-bounds",
    "address space": "out-of-bounds",  # a stray address that lies in the window of shared or local memory
    "out of memory": "limit",
    "too many resources": "limit",
    "timed out": "limit",
}


def find_device() -> Device:
    try:
        return remote.call(device.describe)
    except DriverFault as fault:
        raise UsageError(
            f"the GPU cannot be used ({fault.args[0]}): check `nvidia-smi`, or use `--backend emu`"
        ) from None


def choose_target(function: Function, asked: Target | None) -> Target:
    require_kind("cuda", "cuda", asked)
    name, sm = find_device()
    nvrtc.require_compiler(sm)
    if asked and asked.sm > sm:
        raise UsageError(f"the {name} is sm_{sm}, and cannot run code for {asked}: leave --target out")
    return asked or Target("cuda", sm)


class Compiled:
    """A job's kernels, and the launches that it makes."""

    def __init__(self, job: Job) -> None:
        program, sm = emit_program([job.function], job.target), find_device().sm
        self.job = job
        self.plan = plan_launches(job._replace(target=Target("cuda", sm)), program.entries[0])
        self.cubin = nvrtc.compile_cuda(program.text, sm)
        self.params, stored = job.function.buffer_params, written(job.function.body)
        self.outputs = [at for at, param in enumerate(self.params) if param in stored]

    def work(self, given: Images, poison: int) -> Work:
        contents = [given[param].tobytes() if param in self.job.arrays else given[param].size for param in self.params]
        return Work(self.cubin, self.plan.calls, [*contents, *self.plan.workspace_bytes], self.outputs, poison)

    @contextmanager
    def diagnosed(self) -> Iterator[None]:
        """Turn what goes wrong on the device into a diagnostic."""
        spans, whole = self.plan.spans, self.job.function.span
        try:
            yield
        except TimeoutError:
            raise images.too_slow(self.job, spans[0] if len(set(spans)) == 1 else whole) from None
        except DriverFault as fault:
            words, call = fault.args
            code: Code = next((code for phrase, code in _CODES.items() if phrase in words), "illegal")
            message = f"the GPU reports a fault: {words.partition(' failed: ')[2] or words}"
            raise Diagnostic(
                code, message, whole if call is None else spans[call], help=LOCATE * (code != "limit")
            ) from None

    def execute(self, given: Images, poison: int) -> Images:
        with self.diagnosed():
            results = remote.call(device.execute, self.work(given, poison), self.job.time_limit)
        return {self.params[at]: np.frombuffer(data, np.uint8) for at, data in zip(self.outputs, results, strict=True)}


def run(job: Job) -> Outcome:
    return images.run_poisoned(job, Compiled(job).execute)
