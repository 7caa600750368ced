"""How many threads, vectors and blocks a row program gets. The choices aim at a GPU with a hundred multiprocessors."""

from collections.abc import Set
from math import gcd
from typing import Final, Literal, NamedTuple

from irtool.analysis.linear import Linear
from irtool.ir import build
from irtool.ir.layout import ALIGNMENT
from irtool.ir.nodes import Buffer, For
from irtool.ir.ops import ceil_div
from irtool.ir.target import MAX_THREADS, Target
from irtool.passes.scheduling.programs import Program, count_of
from irtool.passes.scheduling.streams import Stream, divisor_of

_BLOCK: Final = 256
_IN_FLIGHT: Final = 4  # vectors that a thread asks for before it uses any
_BUSY_THREADS: Final = 1 << 17  # keep the memory busy
_MAX_HELD: Final = 40  # elements in a thread's registers; a block of 1,024 has 64 registers a thread
_LEAST_STEPS: Final = 8  # of a thread, for which a row is worth splitting
_LEAST_SHIFTED: Final = 32  # a shorter row has too little between its ragged ends
_SYMBOLIC_BOUNDS: Final = (256, 4096)
_UNKNOWN: Final = 1 << 22

Home = Literal["local", "shared", ""]


class Choices(NamedTuple):
    """What the pass's options ask for. 0 leaves a choice open."""

    threads: int = 0
    block: int = 0
    vector: int = 0
    unroll: int = 0
    parts: int = 0


class Plan(NamedTuple):
    """A block takes `rows` rows, each with `threads` threads, in `parts` blocks; 0 parts is as many as the line needs.

    A thread takes `steps` vectors at a time. Their `lanes` lie along the line, or if `is_across` in neighbouring rows.
    They start at aligned addresses of a stream whose rows start at `shift`. A row is kept from sweep to sweep in its
    `home`. The plan is for lines up to `bound`, if that is not 0.
    """

    is_across: bool
    lanes: int
    threads: int
    rows: int
    steps: int
    parts: int = 1
    shift: Linear | None = None
    home: Home = ""
    bound: int = 0


def _power(count: int) -> int:
    """Return the least power of two that is at least a count."""
    return 1 << max(0, count - 1).bit_length()


def plans_for(
    program: Program, streams: list[Stream], private: Set[Buffer], choices: Choices, target: Target
) -> list[Plan]:
    """A line of symbolic length gets several, and the host picks the first that fits."""
    planner = _Planner(program, streams, private, choices, target)
    if (length := build.int_value(count_of(program.line))) is not None:
        return [planner.plan(max(1, length))]
    bounds = _SYMBOLIC_BOUNDS if program.rows and not planner.is_across else ()
    return [*(planner.plan(bound)._replace(bound=bound) for bound in bounds), planner.plan(_UNKNOWN, is_open=True)]


class _Planner:
    def __init__(
        self, program: Program, streams: list[Stream], private: Set[Buffer], choices: Choices, target: Target
    ) -> None:
        self.program = program
        self.choices = choices
        self.target = target
        self.count = build.int_value(count_of(program.rows))
        self.is_scan = any(each.is_scan for sweep in program.sweeps for each in sweep)
        self.has_folds = any(each.fold for sweep in program.sweeps for each in sweep)
        moving = [each for each in streams if each.access.buffer not in private]
        rows = {loop.var for loop in program.rows}
        self.main = [each for each in moving if rows & each.offset.uses()] or moving
        self.is_across = bool(program.rows) and self._goes_across()
        self.is_kept = any(len(each.using) > 1 for each in streams)
        self.kept = [each for each in moving if len(each.using) > 1]
        self.lanes, self.shift = self._vectors(program.rows[-1] if self.is_across else program.line[-1])

    def _goes_across(self) -> bool:
        if any(each.follows(self.program.rows[-1].var) for each in self.main):
            return True
        last = self.program.line[-1]
        is_long = (build.int_value(last.stop) or _UNKNOWN) >= _LEAST_STEPS
        if any(each.base or (is_long and each.follows(last.var)) for each in self.main):
            return False
        return (build.int_value(count_of(self.program.line)) or _UNKNOWN) < 2 * _LEAST_SHIFTED

    def _vectors(self, loop: For) -> tuple[int, Linear | None]:
        """Return the lanes that fill the widest load, as far as they can be aligned, and the shift that this takes."""
        near = [each for each in self.main if each.follows(loop.var)]
        if not near:
            return 1, None
        first = min(near, key=lambda each: (each.base is None, each.access.dtype.bytes))
        lanes = self.choices.vector or ALIGNMENT // first.access.dtype.bytes
        if self.is_across or first.base is None:
            return gcd(lanes, first.alignment(loop.var), build.int_value(loop.stop) or 1), None
        if (build.int_value(count_of(self.program.line)) or _UNKNOWN) < _LEAST_SHIFTED:
            lanes = gcd(lanes, divisor_of(first.base))
        return lanes, first.base if divisor_of(first.base) % lanes else None

    def plan(self, length: int, is_open: bool = False) -> Plan:
        """A length that `is_open` is only a guess."""
        choices, along = self.choices, 1 if self.is_across else self.lanes
        vectors = ceil_div(length + (self.lanes - divisor_of(self.shift) if self.shift else 0), along)
        steps = choices.unroll or (min(_IN_FLIGHT, 32 // self.lanes) if self.main else 1)
        columns = ceil_div(self.count or _UNKNOWN, self.lanes // along)
        threads = (
            1
            if self.is_across and self.is_scan
            else choices.threads or self._threads(ceil_div(length, along), columns, steps)
        )
        home: Home = ""
        if self.is_kept and not is_open and choices.parts < 2:
            home, threads, steps = self._home(vectors, columns, threads, steps)
        steps = min(steps, ceil_div(vectors, threads))
        least = min(8, _power(columns)) if self.is_across else 1
        rows = (
            1
            if home == "shared"
            else min(max(least, (choices.block or _BLOCK) // threads), _power(columns), MAX_THREADS // threads)
        )
        parts = 1 if home else self._parts(vectors, columns, threads, steps)
        return Plan(self.is_across, self.lanes, threads, rows, steps, parts, self.shift, home)

    def _home(self, vectors: int, columns: int, threads: int, steps: int) -> tuple[Home, int, int]:
        """Return where a row can stay, with the threads and the steps that this takes."""
        is_settled = self.choices.threads or (self.is_across and self.is_scan)
        most = threads if is_settled else MAX_THREADS // (8 if self.is_across else 1)
        sizes = [each.access.dtype.bytes for each in self.kept]
        held, fitting = self.lanes * max(1, sum(ceil_div(size, 4) for size in sizes)), threads
        while fitting < most and ceil_div(vectors, fitting) * held > _MAX_HELD * 4 // 5:
            fitting *= 2
        if ceil_div(vectors, fitting) * held <= _MAX_HELD:
            return "local", fitting, ceil_div(vectors, fitting)
        room = ceil_div(vectors, fitting * steps) * fitting * steps * self.lanes * sum(sizes)
        is_busy = fitting >= _BLOCK and columns * fitting >= _BUSY_THREADS
        if not self.is_across and is_busy and 0 < room <= self.target.shared_bytes - 2048:
            return "shared", fitting, steps
        return "", threads, steps

    def _threads(self, vectors: int, columns: int, steps: int) -> int:
        """Rows that are many need few threads each. But those of a row read whole cache lines, or its neighbours do."""
        wanted = _power(ceil_div(_BUSY_THREADS, columns))
        if self.is_across:
            return min(wanted, _power(ceil_div(vectors, steps)), _BLOCK // min(32, _power(columns)))
        # A scan that stays in a warp needs no barrier.
        enough = min(_power(ceil_div(vectors, steps)), self.target.warp_size if self.is_scan else _BLOCK)
        return min(max(enough, wanted, 8), _power(vectors), _BLOCK)

    def _parts(self, vectors: int, columns: int, threads: int, steps: int) -> int:
        if self.count is None or (self.is_scan and self.is_across):
            return 1
        if not self.has_folds and not self.choices.parts and len(self.program.sweeps) == 1 and not self.program.rows:
            return 0
        wanted = min(2 * _BUSY_THREADS // (columns * threads), vectors // (threads * _LEAST_STEPS))
        is_worth_it = wanted >= (8 if self.is_scan else 2)  # a scan in parts reads its line twice
        parts = self.choices.parts or (wanted if is_worth_it else 1)
        chunks = ceil_div(vectors, threads * steps)
        return ceil_div(chunks, ceil_div(chunks, parts))
