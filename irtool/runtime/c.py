"""The backend `c`: the emitted C, compiled by the host's compiler."""

from irtool.codegen.c import NO_MEMORY
from irtool.codegen.emitting import emit_program
from irtool.diagnostics import Diagnostic
from irtool.interp.interpreter import Outcome
from irtool.ir.nodes import Function
from irtool.runtime import images, native
from irtool.runtime.backends import Job, require_kind
from irtool.runtime.images import Images
from irtool.target.devices import CPU, Target

MAX_ELEMENTS = images.MAX_ELEMENTS
COMPILES = True


def choose_target(function: Function, asked: Target | None) -> Target:
    require_kind("c", "c", asked)
    native.c_compiler()
    return CPU


def run(job: Job) -> Outcome:
    program, compiler = emit_program([job.function], CPU), native.c_compiler()
    (entry,) = program.entries
    sources = {"emitted.c": program.text, "main.c": f'#include "emitted.c"\n{native.caller(entry)}'}
    binary = compiler.build("main.c", sources, ["-std=c11", "-O2", "-ftree-vectorize", native.harness(compiler), "-lm"])

    def execute(given: Images, poison: int) -> Images:
        status, stored = native.execute(binary, entry, job, given, poison)
        if status == NO_MEMORY:
            raise Diagnostic("limit", f"`{job.function.name}` runs out of memory", job.function.span)
        if status:
            raise Diagnostic("illegal", "this assertion fails", entry.assertions[status - 1].span)
        return stored

    return images.run_poisoned(job, execute)
