"""TileLang's builtins that [linking](tvm.md#linking) replaces with plain IR.

Until then each is a `builtin` of `irtool.ops.unlinked`, so that it prints as it was written.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Final, Protocol

from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir.addressing import element_after
from irtool.ir.nodes import Access, Alloc, Allreduce, Assert, Call, Const, Expr, Let, Reducer, Stmt, Store, Var
from irtool.ir.operation import Operator
from irtool.ir.types import BOOL, INT32, UINT32, UINT64, DType
from irtool.ops.barrier import BLOCK_BARRIER
from irtool.ops.warp import REDUCTION_WITH

_WARP: Final = Const(32, INT32)
_ALL_LANES: Final = Const(0xFFFFFFFF, UINT32)
_MOST_UNROLLED: Final = 256


class Site(Protocol):
    """The place of a call, in a function that is being linked."""

    @property
    def statement(self) -> Stmt: ...

    @property
    def span(self) -> Span | None: ...

    @property
    def threads(self) -> list[tuple[Expr, Expr]]:
        """The variable and the extent of each axis of the block, x first."""

    def run(self, *statements: Stmt) -> None:
        """Put statements before the one that holds the call."""

    def state(self, name: str, dtype: DType) -> Access:
        """Return a variable of each thread's own, which is the same one throughout the kernel."""


class Expanded(Operator):
    """`forms` has a letter for each operand: an integer, any value, a pointer, a string, or `-` if it is dropped.

    `expand` takes a `Site` and the operands, with an element for each pointer, and returns the value if there is one.
    Without a `result`, that has the type of the first operand.
    """

    arity: int = -1
    forms: str = ""
    optional: int = 0
    """How many of the last operands may be left out."""
    result: DType | None = INT32
    expand: Callable[..., Expr | None]

    def result_type(self, args: Sequence[Expr]) -> DType:
        return self.result or (args[0].dtype if args else INT32)


def named(site: Site, name: str, value: Expr) -> Var:
    site.run(Let(var := Var(name, value.dtype), value, site.span))
    return var


def _number(site: Site) -> Expr:
    number: Expr = build.ZERO
    for var, extent in reversed(site.threads):
        number = build.add(build.mul(number, extent), var)
    return number


def _lane(site: Site, warp_size: Expr = _WARP) -> Expr:
    return build.binary("%", _number(site), warp_size)


def _warp(site: Site, warp_size: Expr = _WARP) -> Expr:
    return build.binary("//", _number(site), warp_size)


def _warp_group(site: Site, warp_size: Expr = _WARP, warps: Expr | int = 4) -> Expr:
    return _warp(site, build.mul(warp_size, warps))


def _elected(site: Site, threads: Expr) -> Expr:
    """The hardware may elect any lane, and takes the first."""
    if build.int_value(threads) == 0:
        return build.binary("==", _number(site), 0)
    return build.binary("==", _lane(site, build.mul(build.ceil_div(threads, _WARP), _WARP)), 0)


def _search(op: str, site: Site, first: Access, count: Expr) -> Expr:
    def among(start: int, stop: int) -> Expr:
        if stop - start == 1:
            return build.cast(element_after(first, build.const(start, INT32)), BOOL)
        return build.apply(op, among(start, (start + stop) // 2), among((start + stop) // 2, stop))

    if 0 < (length := build.int_value(count) or 0) <= _MOST_UNROLLED:
        return among(0, length)
    found, at, span = build.register("found", BOOL), Var("at", count.dtype), site.span
    step = Store(found, build.apply(op, found, build.cast(element_after(first, at), BOOL)), span)
    site.run(Alloc(found.buffer, span), Store(found, build.const(op == "and", BOOL), span))
    site.run(build.loop(at, count, (step,), span))
    return found


def _dot_product(site: Site, a: Access, b: Access, total: Access) -> None:
    if (a.dtype.name, b.dtype.name, total.dtype) != ("int8", "int8", INT32):
        raise Diagnostic("unsupported", "`DP4A` is supported only on int8, with an int32 sum", site.span)
    value: Expr = total
    for at in range(4):
        x, y = (build.cast(element_after(first, build.const(at, INT32)), INT32) for first in (a, b))
        value = build.add(value, build.mul(x, y))
    site.run(Store(total, value, site.span))


def _over_warp(op: str, site: Site, value: Expr) -> Expr:
    total = named(site, "partial", value)
    for distance in (16, 8, 4, 2, 1):
        other = build.apply("tvm_warp_shuffle_xor", _ALL_LANES, total, Const(distance, INT32), _WARP, _WARP)
        total = named(site, "partial", build.apply(op, total, named(site, "other", other)))
    return total


def _bit(predicate: Expr, dtype: DType) -> Expr:
    return build.cast(build.cast(predicate, BOOL), dtype)


def _vote(op: str, site: Site, mask: Expr, predicate: Expr) -> Expr:
    return build.apply(REDUCTION_WITH[op].name, mask, _bit(predicate, INT32))


def _ballot(site: Site, mask: Expr, predicate: Expr) -> Expr:
    own = build.binary("<<", _bit(predicate, UINT32), build.cast(_lane(site), UINT32))
    return build.cast(build.apply(REDUCTION_WITH["|"].name, mask, own), UINT64)


def _matching(site: Site, mask: Expr, value: Expr) -> Expr:
    """Each of the mask's lanes in turn shows its value to the others."""
    own, found, lane, span = named(site, "own", value), build.register("matches", UINT32), Var("lane", INT32), site.span
    bit, other = build.binary("<<", Const(1, UINT32), build.cast(lane, UINT32)), Var("other", value.dtype)
    bits = [Call("reinterpret", (each,), UINT64 if each.dtype.bits == 64 else UINT32) for each in (own, other)]
    is_same = build.apply("==", *(bits if value.dtype.is_float else (own, other)))
    step = (
        Let(other, build.apply("tvm_warp_shuffle", mask, own, lane, _WARP, _WARP), span),
        Store(found, build.select(is_same, build.apply("|", found, bit), found), span),
    )
    takes_part = build.binary("!=", build.apply("&", build.cast(mask, UINT32), bit), 0)
    site.run(Alloc(found.buffer, span), Store(found, Const(0, UINT32), span))
    site.run(build.loop(lane, _WARP, build.guarded(takes_part, step, span), span))
    return found


def _all_matching(site: Site, mask: Expr, value: Expr) -> Expr:
    lanes = build.cast(mask, UINT32)
    return build.select(build.apply("==", _matching(site, mask, value), lanes), lanes, Const(0, UINT32))


def _over_block(op: str, site: Site, predicate: Expr) -> Expr:
    x, y, result, span = Var("x", INT32), Var("y", INT32), build.register("votes", INT32), site.span
    reducer = Reducer((x,), (y,), (build.apply(op, x, y),), (build.const(op == "&", INT32),))
    threads = tuple(var for var, extent in site.threads if build.int_value(extent) != 1)
    vote = named(site, "vote", _bit(predicate, INT32))
    site.run(Alloc(result.buffer, span), Allreduce(reducer, (vote,), build.TRUE, (result,), threads, span))
    site.run(BLOCK_BARRIER(span=span))
    return result


def _first_set(site: Site, value: Expr) -> Expr:
    bits = build.cast(value, UINT64 if value.dtype.bits > 32 else UINT32)
    through = build.apply("popcount", build.binary("^", bits, build.sub(bits, 1)))
    return build.select(build.binary("==", bits, 0), build.ZERO, build.cast(through, INT32))


def _assertion(site: Site, condition: Expr) -> None:
    site.run(Assert(build.cast(condition, BOOL), "", site.span))


def _without_effect(name: str, summary: str, operands: int = 0) -> Expanded:
    return Expanded(name=name, summary=f"No effect: {summary}", forms="-" * operands, expand=lambda _: None)


_COMBINERS: Final = {"sum": "+", "max": "max", "min": "min", "bitand": "&", "bitor": "|"}
_OF_THREADS: Final = "The thread's lane, warp or group of four warps"
_VOTES: Final = "Whether a test holds in any of a mask's lanes, or in all"
_BALLOTS: Final = "A bit for each lane in which a test holds"

OPERATIONS: Final = (
    *(
        Expanded(
            name=name,
            summary="Whether any, or all, of so many elements from a pointer on are not 0",
            forms="pi",
            result=BOOL,
            expand=partial(_search, op),
        )
        for name, op in (("any_of", "or"), ("all_of", "and"))
    ),
    Expanded(
        name="DP4A",
        spellings=("call_extern:DP4A",),
        summary="Adds the dot product of four int8 at two pointers to the int32 at a third",
        forms="ppp",
        expand=_dot_product,
    ),
    Expanded(name="get_lane_idx", summary=_OF_THREADS, forms="i", optional=1, expand=_lane),
    Expanded(name="get_warp_idx", summary=_OF_THREADS, forms="i", optional=1, expand=_warp),
    Expanded(name="get_warp_idx_sync", summary=_OF_THREADS, forms="i", optional=1, expand=_warp),
    Expanded(name="get_warp_group_idx", summary=_OF_THREADS, forms="ii", optional=2, expand=_warp_group),
    Expanded(
        name="tl_shuffle_elect",
        summary="True in the first of each so many threads, or with 0 in the first of the block",
        forms="i",
        result=BOOL,
        expand=_elected,
    ),
    *(
        Expanded(
            name=f"warp_reduce_{kind}",
            summary="Combines a value over the warp's 32 lanes",
            forms="i" if kind.startswith("bit") else "v",
            result=None,
            expand=partial(_over_warp, op),
        )
        for kind, op in _COMBINERS.items()
    ),
    Expanded(name="any_sync", summary=_VOTES, sm=80, forms="iv", expand=partial(_vote, "|")),
    Expanded(name="all_sync", summary=_VOTES, sm=80, forms="iv", expand=partial(_vote, "&")),
    Expanded(name="ballot_sync", summary=_BALLOTS, sm=80, forms="iv", result=UINT64, expand=_ballot),
    Expanded(
        name="ballot",
        summary=_BALLOTS,
        sm=80,
        forms="v",
        result=UINT64,
        expand=lambda site, predicate: _ballot(site, _ALL_LANES, predicate),
    ),
    Expanded(
        name="match_any_sync",
        summary="A mask's lanes that have this value",
        forms="iv",
        result=UINT32,
        expand=_matching,
    ),
    Expanded(
        name="match_all_sync",
        summary="The mask if its lanes all have one value, and else 0",
        forms="iv",
        result=UINT32,
        expand=_all_matching,
    ),
    Expanded(
        name="activemask",
        summary="The warp's lanes that take this branch",
        result=UINT64,
        expand=lambda _: build.cast(Call("tvm_warp_activemask", (), UINT32), UINT64),
    ),
    *(
        Expanded(
            name=f"syncthreads_{kind}",
            summary="Waits for the block. Gives in how many threads a test holds, or whether it does in all or in any",
            forms="v",
            expand=partial(_over_block, op),
        )
        for kind, op in (("count", "+"), ("and", "&"), ("or", "|"))
    ),
    Expanded(name="__ffs", summary="The position of the lowest set bit, from 1, or 0", forms="i", expand=_first_set),
    Expanded(name="__ldg", summary="A load", forms="v", result=None, expand=lambda _, element: element),
    Expanded(name="device_assert", summary="An assertion", forms="v", expand=_assertion),
    Expanded(name="device_assert_with_msg", summary="An assertion", forms="v-", expand=_assertion),
    _without_effect("annotate_producer_reg_dealloc", "it divides registers among warps", 1),
    _without_effect("annotate_consumer_reg_alloc", "it divides registers among warps", 1),
    *(_without_effect(name, "it only warms a cache", 1) for name in ("prefetch_l1", "prefetch_l2", "prefetchu_l1")),
    _without_effect("pdl_trigger", "irtool's launches do not overlap"),
    _without_effect("pdl_sync", "irtool's launches do not overlap"),
)
