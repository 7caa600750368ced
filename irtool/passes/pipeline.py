"""Runs passes over a module: verifies what they make, times each, and keeps the stages if asked."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Final, NamedTuple

from irtool.analysis.legalization import legalized
from irtool.analysis.limits import check_limits, check_scopes
from irtool.analysis.pending import RESPELLINGS, front_ends, is_unscheduled, needs_lowering
from irtool.diagnostics import Diagnostic, InternalError, UsageError
from irtool.ir.nodes import Function, Intrinsic, Module
from irtool.ir.traverse import replace, unless_same, walk
from irtool.ir.verify import Verifier
from irtool.ops.wgmma import uses_async_proxy
from irtool.passes.order import require_front_ends, running
from irtool.passes.plugins import user_failure
from irtool.passes.registry import CPU_ONLY, FRONT_ENDS, Step
from irtool.syntax.printer import print_function
from irtool.target.devices import CPU, Target, target_of, with_target

FOR_FINISHED: Final = (*RESPELLINGS, *CPU_ONLY)
"""The passes that even a function with nothing left to lower may need, before it is emitted."""
_FIND_THEIR_WORK: Final = ("legalize-accesses", "schedule-reductions")
_Made = tuple[Step, Function, float]


class Stage(NamedTuple):
    """A pass that has run, and the module that it gave, if that was kept."""

    name: str
    seconds: float
    module: Module | None


class Lowered(NamedTuple):
    """`start` is what the first pass was given: the input, with the target recorded if one was chosen."""

    module: Module
    start: Module
    stages: list[Stage]


def run_passes(
    module: Module,
    steps: Sequence[Step],
    target: Target | None = None,
    *,
    only_if_needed: bool = False,
    keep_stages: bool = False,
) -> Lowered:
    """Run passes on each function."""
    seconds = [0.0] * len(steps)
    versions: list[list[Function]] = [[] for _ in steps]
    starts, results = [], []
    verifies_each = keep_stages or any(step.what.is_loaded for step in steps)
    for function in module.functions:
        machine = target or target_of(function)
        if steps and target and (target == CPU or not only_if_needed or not is_finished(function, target)):
            function = with_target(function, target)
        starts.append(function)
        run = partial(lowering, function, steps, machine, only_if_needed)
        for at, (_, result, spent) in enumerate(run() if verifies_each else _verified_once(run)):
            function = result
            seconds[at] += spent
            if keep_stages:
                versions[at].append(function)
        results.append(function)

    def module_of(functions: list[Function]) -> Module:
        return replace(module, functions=unless_same(module.functions, functions))

    stages = [
        Stage(str(step), spent, module_of(kept) if keep_stages else None)
        for step, spent, kept in zip(steps, seconds, versions, strict=True)
    ]
    return Lowered(module_of(results), module_of(starts), stages)


def _verified_once(run: Callable[[bool], Iterator[_Made]]) -> list[_Made]:
    """Verify only the result. After any failure, run again and verify each stage, so that the right pass is blamed."""
    with suppress(Exception):
        made = list(run(False))
        for _, function, _ in made[-1:]:
            Verifier().verify(function)
        return made
    return list(run(True))


def lowering(
    function: Function, steps: Sequence[Step], target: Target, only_if_needed: bool = False, verifies: bool = True
) -> Iterator[_Made]:
    """Yield each step, with the function that it gives and the seconds that it took.

    With `only_if_needed`, a function with nothing left to lower is taken as written, but a CPU runs it in loops.
    """
    verifier, is_skipped = Verifier() if verifies else None, only_if_needed and is_finished(function, target)
    if steps:
        check_scopes(function)
    pending = front_ends(function) if steps else {}
    first = next((step for step in steps if not step.what.is_loaded), None)
    fixed = next((each for each in walk(function.body) if type(each) is Intrinsic and uses_async_proxy(each)), None)
    for step in steps:
        start, name = perf_counter(), step.what.name
        if step is first and not step.is_default and name != "legalize-accesses":
            function = legalized(function)  # every other pass would lose TileLang's meaning of an index
        has_work = name not in FRONT_ENDS or FRONT_ENDS[name] in pending or name in _FIND_THEIR_WORK
        if step.suits(target) and (name in FOR_FINISHED or not is_skipped) and has_work:
            if fixed and name not in RESPELLINGS:
                message = f"irtool runs and checks code with `T.{fixed.op.names[0]}` as it is, but does not lower it"
                raise Diagnostic(
                    "unsupported", message, fixed.span, help="compare it with its source: `check --against`"
                )
            with running(name):
                require_front_ends(pending, name)
            function = _run_step(step, function, target, verifier)
            pending = front_ends(function) if pending or step.what.is_loaded else pending
        yield step, function, perf_counter() - start
    if steps and not needs_lowering(function):
        check_limits(function, target)


def is_finished(function: Function, target: Target) -> bool:
    """Tell whether a function has nothing left to lower. For a GPU, loops that no thread runs are not finished."""
    return not needs_lowering(function) and (target == CPU or not is_unscheduled(function))


def _run_step(step: Step, function: Function, target: Target, verifier: Verifier | None) -> Function:
    try:
        with running(step.what.name):
            result = step(function, target)
        if verifier and result is not function:
            assert isinstance(result, Function), f"it returned {type(result).__name__}, not a Function"
            try:
                verifier.verify(result)
            except Diagnostic as error:
                raise AssertionError(f"its output is malformed: {error.message}") from error
    except (Diagnostic, UsageError):
        raise
    except Exception as error:
        if step.what.is_loaded:
            raise user_failure(f"the pass {step.what.name}", step.what.run.__code__.co_filename, error) from error
        raise InternalError(str(step), print_function(with_target(function, target))) from error
    return result
