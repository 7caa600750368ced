"""The backend `sim`: the IR itself, on the simulator."""

from irtool.ir.nodes import Function
from irtool.runtime.backends import Job
from irtool.sim import budget, simulator
from irtool.sim.simulator import Contents, Outcome
from irtool.target.devices import Target, target_of

MAX_ELEMENTS = budget.MAX_ELEMENTS
COMPILES = False


def choose_target(function: Function, asked: Target | None) -> Target:
    return asked or target_of(function)


def run(job: Job) -> Outcome:
    one_trial = {param: array[None] for param, array in job.arrays.items()}
    contents, warnings = simulator.simulate(job.function, job.target, job.scalars, one_trial, tally=job.tally)
    return Outcome({param: Contents(*(array[0, ...] for array in each)) for param, each in contents.items()}, warnings)
