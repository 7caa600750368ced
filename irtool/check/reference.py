"""Runs the source in wide arithmetic, for the values that every stage is held to."""

from collections.abc import Mapping, Set
from functools import lru_cache
from typing import Final, NamedTuple

from irtool.analysis.accesses import written
from irtool.check.compare import Expected
from irtool.check.dataflow import Dataflow
from irtool.check.observers import AtomicOrder, Coverage, Drawn, EmptyReductions, FirstReads, Preconditions
from irtool.check.runners import alone
from irtool.diagnostics import Diagnostic, Span
from irtool.interp.budget import Budget, TooLarge, global_sizes
from irtool.interp.interpreter import Options, interpret
from irtool.interp.numerics import Array
from irtool.interp.program import Program, program_of
from irtool.interp.write_conflicts import WriteConflicts, with_watches
from irtool.ir.nodes import Block, Buffer, Function, Var
from irtool.ir.traverse import replace
from irtool.target.devices import Target

# The bytes that a scalar takes at the peak of a check, with its poison, its tolerances and the compared copies.
_READ_BYTES: Final = 16
_STORED_BYTES: Final = 64


class Reference(NamedTuple):
    """`expected` holds the parameters that the source stores to, in the trials that are `kept`.

    `dropped` gives, for each other trial, where and why the source cannot take its inputs. The source reads the first
    contents of `inputs`. It leaves those of `unsettled` open, since the `empty` reductions may start or not. Those of
    `unordered` may turn on the order of some atomic. No trial runs the statements at `unreached`.
    """

    expected: dict[Buffer, Expected]
    kept: list[int]
    dropped: dict[int, tuple[Span | None, str]]
    inputs: set[Buffer]
    unsettled: set[Buffer]
    empty: list[Block]
    unordered: dict[Buffer, Span | None]
    overflows: bool
    work: int
    unreached: Set[Span] = frozenset()


@lru_cache(maxsize=2)
def watched(source: Function) -> tuple[Program, Dataflow]:
    """Return a source with its parallel loops marked for write conflicts."""
    program = program_of(replace(source, body=with_watches(source.body)))
    return program, Dataflow(program.body)


def run_source(
    source: Function,
    target: Target,
    scalars: Mapping[Var, float],
    arrays: Mapping[Buffer, Array],
    trials: int,
    drawn: Drawn | None,
    options: Options,
) -> Reference:
    """Raise the source's fault, unless it shows in a trial whose inputs the source cannot take."""
    (program, dataflow), params = watched(source), set(source.buffer_params)
    stored, kept, overflows = params & written(program.body), list(range(trials)), False
    dropped: dict[int, tuple[Span | None, str]] = {}
    budget = Budget(options.max_work)
    for storage, (count, span) in global_sizes(source, scalars).items():
        is_read = options.sample or storage in params - stored
        budget.hold(storage, count * trials * (_READ_BYTES if is_read else _STORED_BYTES), span)

    def run_one(trial: int) -> None:
        given, own = (
            {param: array[trial, None] for param, array in arrays.items()},
            [WriteConflicts(program.statements)],
        )
        interpret(program, target, scalars, given, 1, options._replace(observers=own))

    while kept:
        reads, preconditions = FirstReads(stored), Preconditions(dataflow, drawn or Drawn())
        empty, order, coverage = EmptyReductions(program, dataflow), AtomicOrder(program), Coverage(dataflow)
        observers = [reads, preconditions, empty, order, coverage, WriteConflicts(program.statements)]
        own = options._replace(tracks_stores=True, observers=observers)
        given = {param: array[kept] for param, array in arrays.items()} if dropped else arrays
        try:
            outcome = interpret(program, target, scalars, given, len(kept), own)
        except Diagnostic as fault:
            is_excused = fault.trial in preconditions.broken and not isinstance(fault, TooLarge)
            if not (is_excused or (empty.found and fault.code == "uninitialized")):
                fault.trial = kept[fault.trial]
                raise alone(fault, len(kept), run_one) from None
            outcome = None
        overflows |= preconditions.overflows
        dropped |= {kept[at]: why for at, why in preconditions.broken.items()}
        kept = [trial for trial in kept if trial not in dropped]
        if preconditions.broken:
            continue
        inputs = (params - stored | reads.found) & arrays.keys() if drawn else set(arrays)
        if outcome is None:  # an empty reduction has left unwritten what lowered code may start
            return Reference({}, kept, dropped, inputs, params, empty.found, {}, overflows, 0)
        expected = {
            param: Expected(values, ~unwritten, param in inputs)
            for param, (values, unwritten) in outcome.contents.items()
            if param in stored
        }
        unordered = dataflow.blamed(order.found)
        unsettled = dataflow.affected(each for block in empty.found for each in written(block.init))
        return Reference(
            expected,
            kept,
            dropped,
            inputs,
            unsettled,
            empty.found,
            unordered,
            overflows,
            outcome.work,
            coverage.unreached,
        )
    return Reference({}, [], dropped, set(arrays), params, [], {}, overflows, 0)
