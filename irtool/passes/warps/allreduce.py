"""Builds an allreduce over a group of threads, from shuffles and a workspace in shared memory.

The group's digits are taken lowest first. One whose threads lie in a warp is reduced there, in one of three ways:

- `redux.sync`, for 32-bit integers when a warp holds one group;
- a butterfly, when the extent is a power of two and the combiner gives the same bits either way round;
- otherwise a tree towards the first lane, which keeps the threads' order, and a broadcast.

At the first digit that leaves the warp, each warp reduces its own piece and writes it to the workspace. After one
barrier, every thread combines its group's pieces in the same order, so all get the same bits.

If only the group's first thread reads the result, the others are spared the broadcast and that last step. On a CPU,
where threads take turns, the first always does it alone, and passes the result on.
"""

from collections.abc import Callable, Iterable
from math import prod
from typing import Final

from irtool.analysis.thread_groups import Digit
from irtool.arith.simplifier import Simplifier
from irtool.diagnostics import Span
from irtool.ir import build
from irtool.ir.nodes import SELF_SYNCHRONIZED, Access, Alloc, Body, Buffer, Const, Expr, Reducer, Stmt, Store
from irtool.ir.operation import operator
from irtool.ir.traverse import replace
from irtool.ir.types import INT32, UINT32, ceil_div
from irtool.ops.warp import REDUCTION_WITH
from irtool.passes.reducing.folding import fold_into
from irtool.passes.statements import assign, emit_let
from irtool.passes.warps.lanes import WarpBuilder
from irtool.passes.warps.participants import Participants
from irtool.reduction.reducers import plain_operators, plain_reducer

_MAX_SERIAL_PIECES: Final = 8  # up to here, reading them all beats a second round of shuffles


class AllreduceBuilder(WarpBuilder):
    """Builds one allreduce of `state`, in place. `setup` then holds what must go at the top of the kernel."""

    def __init__(
        self,
        participants: Participants,
        reducer: Reducer,
        state: tuple[Access, ...],
        analyzer: Simplifier,
        redux: bool,
        span: Span | None,
    ) -> None:
        super().__init__(participants, analyzer, span)
        self.reducer = reducer
        self.state = state
        self.operators = plain_operators(reducer)
        self.redux = (
            redux
            and all(op in REDUCTION_WITH for op in self.operators or [""])
            and all(c.dtype in (INT32, UINT32) for c in state)
        )

    def build(self, is_repeated: bool, to_all: bool) -> Body:
        """Unless `to_all`, only the group's first thread gets the result."""
        group = self.participants.group
        for at, digit in enumerate(group.digits):
            if group.warps_spanned(digit)[1] > 1:
                self._across_warps(list(group.digits[:at]), digit, list(group.digits[at + 1 :]), is_repeated, to_all)
                break
            self._within_warp(digit, to_all)
        return tuple(self.code)

    # Within a warp

    def _assign(self, values: Iterable[Expr]) -> None:
        self.code += assign(self.state, values, self.span)

    def _within_warp(self, digit: Digit, to_all: bool = True) -> None:
        """Give the total to every thread along a digit, or at least to its first."""
        is_warp = digit.stride == 1 and digit.extent == min(self.warp, self.participants.group.threads)
        if self.redux and is_warp:
            self._redux()
        elif self.operators and digit.span & digit.span - 1 == 0:
            self._butterfly(digit)
        else:
            self._tree(digit, self._value_of(digit))
            if to_all:
                self._assign([self._shuffled("", cell, self._first_of([digit])) for cell in self.state])

    def _redux(self) -> None:
        operators = zip(self.operators or (), self.state, strict=True)
        self._assign([build.apply(REDUCTION_WITH[op].name, self._mask(), cell) for op, cell in operators])

    def _butterfly(self, digit: Digit) -> None:
        def step(number: Expr) -> Body:
            distance = build.binary("<<", Const(digit.stride, INT32), number)
            others = tuple(self._shuffled("_xor", cell, distance) for cell in self.state)
            body: list[Stmt] = []
            if any(operator(op).is_lazy for op in self.operators or ()):  # which would skip the shuffle in some lanes
                others = tuple(emit_let("other", other, body, self.span) for other in others)
            return (*body, *fold_into(self.reducer, self.state, others, self.span))

        self._mask()
        self._repeat("step", digit.extent.bit_length() - 1, step)

    def _tree(self, digit: Digit, position: Expr, may_leave_warp: bool = False) -> None:
        """Leave in each lane the total of the threads from it to the end of its digit, or of its warp."""

        def step(number: Expr) -> Body:
            body: list[Stmt] = []
            ahead, distance = (build.binary("<<", Const(unit, INT32), number) for unit in (1, digit.stride))
            others = tuple(
                emit_let("other", self._shuffled("_down", cell, distance), body, self.span) for cell in self.state
            )
            tests = [build.binary("<", build.add(position, ahead), digit.extent)]
            tests += [build.binary("<", build.add(self.lane, distance), self.warp)] * may_leave_warp
            return (
                *body,
                *build.guarded(build.all_of(tests), fold_into(self.reducer, self.state, others, self.span), self.span),
            )

        self._mask()
        self._repeat("step", (min(digit.extent, ceil_div(self.warp, digit.stride)) - 1).bit_length(), step)

    # Across warps

    def _across_warps(
        self, done: list[Digit], digit: Digit, rest: list[Digit], is_repeated: bool, to_all: bool
    ) -> None:
        warp = self.warp
        if digit.stride < warp and warp % digit.stride == 0 and digit.span % warp == 0:
            done.append(Digit(digit.stride, warp // digit.stride))
            self._within_warp(done[-1], to_all=False)
            digit = Digit(warp, digit.span // warp)
        fewest, most = self.participants.group.warps_spanned(digit)
        outer = {each: self._value_of(each) for each in self._other_digits([*done, digit, *rest])}
        own = outer | {each: self._value_of(each) for each in rest}
        writes = [build.binary("==", self._value_of(each), 0) for each in done]
        piece = self._value_of(digit)
        if digit.stride < warp:  # the warps cut the digit's threads into uneven pieces
            if self.redux and digit.stride == 1 and digit.extent == self.participants.group.threads:
                self._redux()
            else:
                self._tree(digit, piece, may_leave_warp=True)
            lane = build.binary("%", self._number(own | {digit: piece}), warp)
            is_warp_first = build.binary("==", lane, 0) if digit.stride == 1 else build.binary("<", lane, digit.stride)
            writes.append(
                is_warp_first if own == {} else build.apply("or", build.binary("==", piece, 0), is_warp_first)
            )
            piece = build.sub(
                build.binary("//", self.participants.thread, warp), build.binary("//", self._number(own), warp)
            )

        groups = prod(each.extent for each in own)
        workspace, half = self._workspace("pieces", groups * most, is_repeated and (warp > 1 or not to_all))

        def cells(group_digits: dict[Digit, Expr], piece: Expr) -> tuple[Access, ...]:
            # Neighbouring lanes of different groups use neighbouring slots, and so different memory banks.
            group_stride, piece_stride = (most, 1) if self.participants.group.digits[0].stride == 1 else (1, groups)
            slot = build.add(
                build.mul(self._number(group_digits, packed=True), group_stride), build.mul(piece, piece_stride)
            )
            index = build.add(half, self.simple(slot))
            return tuple(Access(buffer, (index,), self.span) for buffer in workspace)

        stores = assign(cells(own, piece), self.state, self.span)
        self.code += (
            *build.guarded(self.analyzer.simplify(build.all_of(writes)), stores, self.span),
            replace(self.participants.barrier, span=self.span),
        )
        start = len(self.code)
        if most > _MAX_SERIAL_PIECES and not rest and done == [Digit(1, warp)]:
            self._gather_by_lanes(most, lambda piece: cells(own, piece), to_all)
            self._only_first(start, () if to_all else (digit,))
            return

        def take(number: Expr) -> Body:
            group_digits, higher = dict(outer), build.binary("//", number, most)
            for each in rest:
                group_digits[each], higher = (
                    build.binary("%", higher, each.extent),
                    build.binary("//", higher, each.extent),
                )
            piece = build.binary("%", number, most)
            last = build.add(build.binary("%", self._number(group_digits), warp), digit.span - digit.stride)
            is_there = build.binary("<=", build.mul(piece, warp), last)
            exists = build.TRUE if fewest == most else self.analyzer.simplify(is_there)
            return build.guarded(
                exists, fold_into(self.reducer, self.state, cells(group_digits, piece), self.span), self.span
            )

        self._assign(cells(outer | dict.fromkeys(rest, build.ZERO), build.ZERO))
        self._repeat("piece", most * prod(each.extent for each in rest), take, start=1)
        if not to_all:
            self._only_first(start, self.participants.group.digits)
        elif warp == 1:
            workspace, _ = self._workspace("result", prod(each.extent for each in outer), False)
            results = [Access(buffer, (self._number(outer, packed=True),), self.span) for buffer in workspace]
            self.code += assign(results, self.state, self.span)
            self._only_first(start, self.participants.group.digits)
            self.code.append(replace(self.participants.barrier, span=self.span))
            self._assign(results)

    def _only_first(self, start: int, digits: tuple[Digit, ...]) -> None:
        """Leave the code from `start` on to the threads that are first along some digits."""
        is_first = build.all_of(build.binary("==", self._value_of(digit), 0) for digit in digits)
        self.code[start:] = build.guarded(is_first, tuple(self.code[start:]), self.span)

    def _gather_by_lanes(self, pieces: int, cells: Callable[[Expr], tuple[Access, ...]], to_all: bool) -> None:
        """Let each warp read the pieces, one to a lane, and reduce them again."""
        if not self.operators:
            self._assign(cells(build.binary("min", self.lane, pieces - 1)))
            self._tree(Digit(1, pieces), self.lane)
            if to_all:
                self._assign([self._shuffled("", cell, build.ZERO) for cell in self.state])
            return
        lanes = Digit(1, self.warp if self.redux else 1 << (pieces - 1).bit_length())
        piece = self._value_of(lanes)
        exists = self.analyzer.simplify(build.binary("<", piece, pieces))
        neutral = plain_reducer(zip(self.operators, (cell.dtype for cell in self.state), strict=True)).identity
        self._assign(
            [build.if_then_else(exists, cell, other) for cell, other in zip(cells(piece), neutral, strict=True)]
        )
        self._within_warp(lanes)

    def _workspace(self, suffix: str, slots: int, is_repeated: bool) -> tuple[list[Buffer], Expr]:
        """Return shared buffers for the pieces, and where this round's start in them.

        Rounds use two halves in turn. A half is written again only after the next round's barrier, by when every
        thread has read it, so no second barrier is needed.
        """
        stem = [cell.buffer.name.removesuffix("_total") for cell in self.state]
        size = (Const(slots * (1 + is_repeated), INT32),)
        buffers = [
            Buffer(f"{name}_{suffix}", cell.dtype, size, "shared") for name, cell in zip(stem, self.state, strict=True)
        ]
        self.setup += [Alloc(buffer, self.span, {SELF_SYNCHRONIZED: True}) for buffer in buffers]
        if not is_repeated:
            return buffers, build.ZERO
        half = build.register(f"{stem[0]}_half", INT32)
        self.setup += [Alloc(half.buffer, self.span), Store(half, build.ZERO, self.span)]
        self.code.append(Store(half, build.sub(Const(slots, INT32), half), self.span))
        return buffers, half
