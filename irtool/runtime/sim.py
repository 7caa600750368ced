"""The backend `sim`: the IR itself, on the interpreter."""

from irtool.interp import budget
from irtool.interp.interpreter import Contents, Options, Outcome, interpret
from irtool.interp.program import Program
from irtool.ir.nodes import Function
from irtool.runtime.backends import Job
from irtool.target.devices import Target, target_of

MAX_ELEMENTS = budget.MAX_ELEMENTS
COMPILES = False


def choose_target(function: Function, asked: Target | None) -> Target:
    return asked or target_of(function)


def run(job: Job) -> Outcome:
    one_trial = {param: array[None] for param, array in job.arrays.items()}
    options = Options(observers=[job.counters] if job.counters else [], max_work=job.max_work)
    contents, warnings, _ = interpret(Program(job.function), job.target, job.scalars, one_trial, 1, options)
    return Outcome({param: Contents(*(array[0, ...] for array in each)) for param, each in contents.items()}, warnings)
