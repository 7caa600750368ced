"""Translates atomic updates. Those of one element take turns, in the order of their iterations and threads."""

import numpy as np

from irtool.interp import accesses
from irtool.interp.expressions import Translator
from irtool.interp.numerics import Array, ranks
from irtool.interp.points import Action, Points, Values
from irtool.interp.update_forms import Fold
from irtool.interp.updates import chains, element_key, folder
from irtool.ir.nodes import Access, Const, Intrinsic, Var
from irtool.ir.traverse import replace
from irtool.ir.types import INT64
from irtool.ops.arithmetic import combiner
from irtool.ops.atomic import AtomicOp


def translate(translator: Translator, unobserved: Translator, stmt: Intrinsic[AtomicOp]) -> Action:
    """The observers see one atomic access. The loads and stores that make it up are `unobserved`."""
    state, (target, *results), record = translator.state, stmt.targets, combiner(stmt.op.combiner)
    assert record is not None
    value_of, locate = translator.value(stmt.source), accesses.locator(translator, target, "updates")
    observers = [observer for observer in translator.observers if observer.watches(target)]

    # All points evaluate their operands before the first of them updates anything.
    dtype, value, indices = target.dtype, Var("value", target.dtype), [Var("index", INT64) for _ in target.indices]
    element, unobserved.span = Access(target.buffer, tuple(indices), target.span), stmt.span
    key_of, start_of = element_key(unobserved, element), unobserved.value(element)
    fold, stores = (
        folder(unobserved, Fold(element, record, [value])),
        [accesses.storer(translator, each) for each in results],
    )
    one_by_one = unobserved.body(stmt.op.expansion(replace(stmt, args=(element, value, *results))))
    is_exact, unit = not dtype.is_float or record.is_idempotent, record.identity(dtype)
    function, identity = (
        record.on_arrays(np),
        state.arithmetic.constant(Const(dtype.wrap(int(unit)) if dtype.is_int else unit, dtype)),
    )

    def old_values(points: Points, starts: Array, terms: Array) -> Values:
        """Combine each element's start with the terms before each point's own, by a scan of doubling distances."""
        keys = points.each(key_of(points)).ravel()
        order = np.argsort(keys, kind="stable")
        rank, before = ranks(keys[order]), np.empty(points.size, terms.dtype)
        scanned = np.where(rank > 0, np.roll(points.each(terms).ravel()[order], 1), identity)
        for level in range(int(rank.max()).bit_length()):
            scanned = np.where(rank >= 1 << level, function(np.roll(scanned, 1 << level), scanned), scanned)
        before[order] = scanned
        return function(starts, before.reshape(points.shape)), None

    def run(points: Points) -> None:
        values = value_of(points)
        if not (address := locate(points)):
            return
        for observer in observers:
            observer.atomic(address)
        (terms, poison), points = address.points.pick(values, points), address.points
        points.values.update(
            {value: (terms, poison)} | {var: (each, None) for var, each in zip(indices, address.indices, strict=True)}
        )
        if not results and state.arithmetic.can_fold(dtype):
            fold(points)
        elif results and is_exact and poison is None and (starts := start_of(points))[1] is None:
            old = old_values(points, starts[0], terms)
            fold(points)
            stores[0](points, old)
        else:
            chains(state, points, key_of(points), [], one_by_one, may_skip=False)

    return run
