"""The backend `sim`: the IR itself, on the simulator."""

from irtool.ir.nodes import Buffer, Function
from irtool.ir.target import Target, target_of
from irtool.runtime.backends import Job
from irtool.sim import simulator
from irtool.sim.simulator import Contents

MAX_ELEMENTS = simulator.MAX_ELEMENTS
COMPILES = False


def choose_target(function: Function, asked: Target | None) -> Target:
    return asked or target_of(function)


def run(job: Job) -> dict[Buffer, Contents]:
    return simulator.simulate(job.function, job.target, job.scalars, job.arrays)
