"""Builds a prefix sum, or another scan, of one value of each thread, along a digit of their numbers.

A warp scans its own threads with shuffles. Several warps pass their totals through shared memory.
"""

from functools import partial
from math import prod

from irtool.analysis.thread_groups import Digit
from irtool.arith.simplifier import Simplifier
from irtool.diagnostics import Span
from irtool.ir import build
from irtool.ir.nodes import Access, Alloc, Body, Buffer, Expr, Stmt, Store, Var
from irtool.ir.types import INT32
from irtool.ops.arithmetic import identity_of
from irtool.passes.statements import emit_let
from irtool.passes.warps.lanes import WarpBuilder
from irtool.passes.warps.participants import Participants


class ScanBuilder(WarpBuilder):
    def __init__(
        self,
        participants: Participants,
        analyzer: Simplifier,
        span: Span | None,
        is_backwards: bool,
        combiner: str = "+",
    ) -> None:
        super().__init__(participants, analyzer, span)
        self.is_backwards = is_backwards
        self.join, self.identity = partial(build.binary, combiner), partial(identity_of, combiner)

    def _position(self, digit: Digit) -> Expr:
        value = self._value_of(digit)
        return build.sub(build.const(digit.extent - 1, INT32), value) if self.is_backwards else value

    def build(self, total: Access, before: Access, carry: Access, keeps_carry: bool) -> Body:
        """From each thread's `total`, set `before` to the carry plus those of the earlier threads. Add all to the carry."""
        group, span = self.participants.group, self.span
        ((stride, extent),) = group.digits
        near = Digit(
            stride,
            max(n for n in range(1, extent + 1) if extent % n == 0 and group.warps_spanned(Digit(stride, n))[1] == 1),
        )
        far = Digit(near.span, extent // near.extent)
        earlier = self._within_warp(total, near) if near.extent > 1 else self.identity(total.dtype)
        if far.extent == 1:
            self.code.append(Store(before, self.join(carry, earlier), span))
            if keeps_carry:
                last = build.add(self._first_of([near]), 0 if self.is_backwards else near.span - stride)
                self.code.append(Store(carry, self.join(carry, self._shuffled("", total, last)), span))
            return tuple(self.code)
        other_digits = {digit: self._value_of(digit) for digit in self._other_digits([near, far])}
        shape = (build.const(prod(digit.extent for digit in other_digits), INT32), build.const(far.extent, INT32))
        pieces = Buffer(f"{total.buffer.name.removesuffix('_total')}_pieces", total.dtype, shape, "shared")
        group_number = self._number(other_digits, packed=True)
        self.setup.append(Alloc(pieces, span))
        own = Store(Access(pieces, (group_number, self._position(far)), span), total, span)
        self.code += build.guarded(build.binary("==", self._position(near), near.extent - 1), (own,), span)

        def take(piece: Expr) -> Body:
            start = (Store(before, self.join(carry, earlier), span),)
            return (
                *build.guarded(build.binary("==", piece, self._position(far)), start, span),
                Store(carry, self.join(carry, Access(pieces, (group_number, piece), span)), span),
            )

        self.code.append(Store(before, carry, span))
        self._repeat("piece", far.extent, take)
        return tuple(self.code)

    def _within_warp(self, total: Access, digit: Digit) -> Var:
        """Add to each total those before it along a digit, and return the sum of the earlier ones alone."""
        way, position = "_down" if self.is_backwards else "_up", self._position(digit)

        def step(number: Expr) -> Body:
            body: list[Stmt] = []
            behind, distance = (build.binary("<<", build.const(unit, INT32), number) for unit in (1, digit.stride))
            other = emit_let("other", self._shuffled(way, total, distance), body, self.span)
            add = (Store(total, self.join(other, total), self.span),)
            return (*body, *build.guarded(build.binary(">=", position, behind), add, self.span))

        self._mask()
        self._repeat("step", (digit.extent - 1).bit_length(), step)
        other = emit_let("other", self._shuffled(way, total, build.const(digit.stride, INT32)), self.code, self.span)
        earlier = build.select(build.binary(">", position, 0), other, self.identity(total.dtype))
        return emit_let("earlier", earlier, self.code, self.span)
