"""The state of one run, which its closures share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from irtool.interp.arithmetic import Arithmetic
from irtool.interp.budget import Budget
from irtool.interp.findings import Findings
from irtool.interp.memory import Memory
from irtool.interp.numerics import Array
from irtool.interp.phases import Phases
from irtool.interp.points import Values
from irtool.interp.poison import Poisons
from irtool.interp.program import Program
from irtool.ir.nodes import Block, Buffer, For, Var
from irtool.target.devices import Target

if TYPE_CHECKING:
    from irtool.interp.accesses import Address


@dataclass
class State:
    program: Program
    target: Target
    arithmetic: Arithmetic
    budget: Budget
    scalars: Mapping[Var, float]
    memories: dict[Buffer, Memory] = field(default_factory=dict)
    phases: dict[Buffer, Phases] = field(default_factory=dict)
    poisons: Poisons = field(default_factory=Poisons)
    findings: Findings = field(default_factory=Findings)
    started: dict[Block, tuple[int, Array]] = field(default_factory=dict)
    """For each reduction, the `iterations` of the points that last restarted it, and the outputs that have had their
    init since."""
    widths: dict[str, int] = field(default_factory=dict)
    """How many threads run the innermost loop on each axis."""
    sampled_loops: list[For] = field(default_factory=list)
    """Those of which only the first and the last iteration run."""
    is_interleaved: bool = False
    """Whether other threads are elsewhere in the kernel, and have not ended."""
    watchers: set[object] = field(default_factory=set)
    changes: int = 0
    """Counts the stores that change memory, as long as there are `watchers`."""
    dry_run: Callable[[Address, Values], None] | None = None
    """If set, this is shown each store in the place of memory."""
