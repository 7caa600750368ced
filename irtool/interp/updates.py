"""Runs an update at many points at once, as if one after the other.

The points that touch one element form a chain. If the update is a plain accumulation, its chains are folded in one
call. Any other runs point by point, in all chains together. Most points of an argmax change nothing, so the next few
of each chain first get a dry run, and only the first that would change something is run.
"""

from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from irtool.analysis.accesses import written
from irtool.diagnostics import Diagnostic
from irtool.interp import accesses
from irtool.interp.accesses import Address
from irtool.interp.arithmetic import scattered
from irtool.interp.expressions import Defined, Translator
from irtool.interp.findings import Findings
from irtool.interp.memory import listed
from irtool.interp.numerics import Array, run_starts
from irtool.interp.points import Action, Points, Values
from irtool.interp.poison import or_clean, unless_clean, worst
from irtool.interp.state import State
from irtool.interp.update_forms import Fold, as_folds, is_plain_store, orders_itself, parts
from irtool.ir import build
from irtool.ir.nodes import Access, Body, Store, Var
from irtool.ir.traverse import walk
from irtool.ir.types import INT64
from irtool.reduction.blocks import Reduction

_MAX_TRIED: Final = 1 << 16
_MAX_STALLS: Final = 4  # dry runs in a row that skip nothing of one chain, before they pause
_NUMBER: Final = Var("number", INT64)


def in_order(translator: Translator, body: Body, actions: list[Action], crossing: Reduction | None) -> list[Action]:
    """Return the actions of a body for points that carry memory. In a reduction across threads, those take turns."""
    return [
        _update(translator, body[start:stop], actions[start:stop], crossing)
        if is_update and not orders_itself(body[start])
        else actions[start]
        for start, stop, is_update in parts(body)
    ]


def _update(translator: Translator, update: Body, actions: list[Action], crossing: Reduction | None) -> Action:
    state, stored, translator.span = translator.state, written(update), update[0].span
    # The buffer that is declared first has the fewest copies, so points that share any element share one of its.
    declared = {alloc.buffer: at for at, alloc in enumerate(state.program.allocations)}
    stores = (stmt.target for stmt in walk(update) if isinstance(stmt, Store))
    target = min(stores, key=lambda each: declared.get(each.buffer.storage, -1))
    key_of, folds = element_key(translator, target), as_folds(update)
    if folds and not all(state.arithmetic.can_fold(fold.target.dtype) for fold in folds):
        folds = None
    folders = [folder(translator, fold) for fold in folds or ()]

    def plain(points: Points) -> None:
        for action in actions:
            action(points)

    def run(points: Points) -> None:
        if stored.isdisjoint(points.carried):
            plain(points)
        elif not crossing and _has_company(state, points, target) and _is_contended(key_of(points), points):
            for each in points.serially():  # threads that meet in one iteration all read before any stores
                plain(each)
        elif folders:
            for fold in folders:
                fold(points)
        elif is_plain_store(update) and not crossing:
            plain(points)
        else:
            chains(state, points, key_of(points), reduce_axes(crossing, points), plain, may_skip=True)

    return run


def reduce_axes(crossing: Reduction | None, points: Points) -> list[Array]:
    return [points.values[axis.var][0] for axis in crossing.reduce_axes] if crossing else []


def element_key(translator: Translator, target: Access) -> Defined:
    """Translate a number for each point's element. A store under a branch may be out of bounds where it is not made."""
    memories, buffer = translator.state.memories, target.buffer
    indices_of, sizes_of = ([translator.index(each) for each in part] for part in (target.indices, buffer.shape))
    strides_of = [translator.index(stride) for stride in buffer.strides]
    offset_of = translator.index(buffer.offset or build.ZERO)

    def key_of(points: Points) -> Array:
        memory, key = memories[buffer.storage], np.zeros(1, np.int64)
        for axis, index_of in enumerate(indices_of):
            index = index_of(points)
            key = key + index * strides_of[axis](points) if strides_of else key * sizes_of[axis](points) + index
        key = key + offset_of(points)
        return key * memory.copies + points.values[memory.owner][0] if memory.copies > 1 else key

    return key_of


def _has_company(state: State, points: Points, target: Access) -> bool:
    """Tell whether several threads use one copy of a buffer."""
    if target.buffer.storage in state.program.in_warps:
        return True
    grid, space = points.grid, target.buffer.space
    return space != "local" and (grid.stride("trial") if space == "global" else grid.block_size) > 1


def _is_contended(keys: Array, points: Points) -> bool:
    groups, ids = np.broadcast_arrays(_groups(keys), points.ids)
    owners = np.empty(keys.size, np.int64)
    owners[groups] = ids
    return bool((owners[groups] != ids).any())


def _groups(keys: Array) -> Array:
    """Return, for each key, the flat position of one that stands for all its equals."""
    if ((flat := keys.ravel())[1:] > flat[:-1]).all():
        return np.arange(keys.size).reshape(keys.shape)
    keys = keys - keys.min()
    if (reach := int(keys.max()) + 1) > 64 * keys.size:
        _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        return np.asarray(firsts[inverse]).reshape(keys.shape)
    table = np.empty(reach, np.int64)
    table[keys.ravel()] = np.arange(keys.size)
    return np.asarray(table.take(keys))


def folder(translator: Translator, fold: Fold) -> Action:
    target, arithmetic = fold.target, translator.state.arithmetic
    locate, terms_of = accesses.locator(translator, target, "writes"), [translator.value(term) for term in fold.terms]
    read, write = accesses.reader(translator, target), accesses.writer(translator, target)

    def run(points: Points) -> None:
        if not (address := locate(points)):
            return
        points, groups, (starts, poison) = address.points, _groups(listed(address.elements)), read(address)
        data, poisons = zip(*(term_of(points) for term_of in terms_of), strict=True)
        terms = np.stack([*map(points.each, data)], -1) if len(data) > 1 else points.each(data[0])[..., None]
        totals = arithmetic.fold(fold.combiner, target.dtype, starts.ravel(), groups[..., None], terms)
        if (spoiled := worst(*poisons)) is not None:
            before = np.broadcast_to(or_clean(poison), starts.shape).ravel()
            poison = unless_clean(scattered(np.maximum, before, groups, points.each(spoiled))[groups])
        write(address, (totals[groups], poison))

    return run


def chains(state: State, points: Points, keys: Array, order: Sequence[Array], action: Action, may_skip: bool) -> None:
    """Run an action at the points of each key one after the other: by `order`, and then as they come."""
    columns = [points.each(each).ravel() for each in (*reversed(order), keys)]
    by_chain = np.lexsort(columns)
    at = np.flatnonzero(run_starts(columns[-1][by_chain]))
    ends, stalls, ahead, pause = np.append(at[1:], len(by_chain)), np.zeros_like(at), 1, 0
    lined_up = points.take(by_chain)
    lined_up.carried = frozenset()
    while len(at):
        is_run: Array = np.ones(len(at), np.bool_)
        if ahead > 1:
            tried = np.minimum(at[:, None] + np.arange(ahead), ends[:, None] - 1)
            changes = _dry_run(state, lined_up.take(tried.ravel()), action).reshape(tried.shape)
            is_run = np.asarray(changes.any(axis=1))
            at = at + np.where(is_run, changes.argmax(axis=1), ahead - 1)
            stalls = (stalls + 1) * changes[:, 0]
            if stalls.max() > _MAX_STALLS:  # the busiest chain sets the pace
                ahead, pause = 1, 8 * int(stalls.max())
            elif is_run.all():
                ahead //= 2
        if (running := lined_up.take(at[is_run])).size:
            state.budget.spend(1, running.size, None)
            action(running)
        pause -= 1
        if may_skip and pause < 0:
            ahead = max(2, min(ahead * 2, _MAX_TRIED // len(at)))
        is_left = at + 1 < ends
        at, ends, stalls = at[is_left] + 1, ends[is_left], stalls[is_left]


def _dry_run(state: State, points: Points, action: Callable[[Points], None]) -> Array:
    """Return the points at which an action would change memory. At a fault, that is all of them."""
    changes, findings = np.zeros(points.size, np.bool_), state.findings
    points.values[_NUMBER] = np.arange(points.size).reshape(points.shape), None

    def note(address: Address, values: Values) -> None:
        memory, dtype, (data, poison) = address.memory, address.access.dtype, values
        is_new = memory.differs(address.elements, dtype, data) | memory.is_unstarted(address.elements, dtype)
        numbers = address.points.each(address.points.values[_NUMBER][0])
        changes[numbers[address.points.each(is_new | (or_clean(poison) != 0))]] = True

    state.budget.spend(1, points.size, None)
    state.findings, state.dry_run = Findings(), note
    try:
        action(points)
        state.findings.conclude()
    except Diagnostic:
        changes[:] = True
    finally:
        state.findings, state.dry_run = findings, None
    return changes
