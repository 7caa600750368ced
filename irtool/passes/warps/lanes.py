"""Builds the pieces of warp-level code: the digits of a thread's number, lane masks and shuffles."""

from collections.abc import Callable

from irtool.analysis.thread_groups import Digit, gaps
from irtool.arith.simplifier import Simplifier
from irtool.diagnostics import Span
from irtool.ir import build
from irtool.ir.nodes import Access, Body, Call, Const, Expr, For, LoopKind, Stmt, Var
from irtool.ir.types import INT32, UINT32, UINT64
from irtool.passes.statements import emit_let
from irtool.passes.warps.participants import Participants


class WarpBuilder:
    """Gathers `code`, and in `setup` the allocations that must come before it."""

    def __init__(self, participants: Participants, analyzer: Simplifier, span: Span | None) -> None:
        self.participants = participants
        self.warp = participants.group.warp_size
        self.simple = analyzer.index
        self.analyzer = analyzer
        self.span = span
        self.lane = self._value_of(Digit(1, self.warp))
        self.setup: list[Stmt] = []
        self.code: list[Stmt] = []
        self._named_mask: Expr | None = None

    def _value_of(self, digit: Digit) -> Expr:
        return self.simple(build.binary("%", build.binary("//", self.participants.thread, digit.stride), digit.extent))

    def _other_digits(self, digits: list[Digit]) -> list[Digit]:
        """Return the digits that, with the given ones, make up a thread's number."""
        return gaps(digits, self.participants.group.threads)

    def _number(self, values: dict[Digit, Expr], packed: bool = False) -> Expr:
        """Return the thread number with these digits and zeros between; or, if `packed`, with nothing between."""
        total, stride = build.const(0, INT32), 1
        for digit in sorted(values):
            total = build.add(total, build.mul(values[digit], stride if packed else digit.stride))
            stride *= digit.extent
        return self.simple(total)

    def _first_of(self, digits: list[Digit]) -> Expr:
        return self._number({digit: self._value_of(digit) for digit in self._other_digits(digits)})

    def _mask(self) -> Expr:
        """Return the lanes that shuffle together: the warp's, or the group's if the rest may be elsewhere."""
        if self._named_mask is None:
            participants, dtype = self.participants, UINT32 if self.warp == 32 else UINT64
            everyone = Const((1 << self.warp) - 1, dtype)
            if participants.is_divergent:
                first = self.simple(build.binary("%", self._first_of(list(participants.group.digits)), self.warp))
                mask = build.binary(
                    "<<", Const(sum(1 << at for at in participants.group.offsets()), dtype), build.cast(first, dtype)
                )
            elif isinstance(participants.count, Const):
                full, left_over = divmod(participants.group.threads, self.warp)
                is_full = self.analyzer.simplify(build.binary("<", participants.thread, full * self.warp))
                mask = build.select(is_full, everyone, Const((1 << left_over) - 1, dtype)) if left_over else everyone
            else:
                end = build.add(build.sub(participants.thread, self.lane), self.warp)
                absent = build.binary("max", build.sub(end, participants.count), 0)
                mask = build.binary(">>", everyone, build.cast(self.simple(absent), dtype))
            self._named_mask = mask if isinstance(mask, Const) else emit_let("mask", mask, self.code, self.span)
        return self._named_mask

    def _shuffled(self, way: str, cell: Access, lane: Expr) -> Expr:
        width = Const(self.warp, INT32)
        return Call(f"tvm_warp_shuffle{way}", (self._mask(), cell, lane, width, width), cell.dtype)

    def _repeat(self, name: str, count: int, make: Callable[[Expr], Body], start: int = 0) -> None:
        if count - start == 1:
            self.code += make(Const(start, INT32))
        elif count > start:
            var = Var(name, INT32)
            self.analyzer.limit(var, start, count - 1)
            kind: LoopKind = "unroll" if self.warp > 1 else "serial"
            self.code.append(For(var, Const(start, INT32), Const(count, INT32), make(var), self.span, kind))
