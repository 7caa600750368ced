"""Where the stages of a check come from: irtool's own passes, or files that another compiler wrote."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Final, NamedTuple

from irtool.analysis.legalization import as_legalized
from irtool.check.dumps import Version
from irtool.diagnostics import Diagnostic, Source
from irtool.ir import build
from irtool.ir.addressing import footprint
from irtool.ir.nodes import Alloc, Block, Body, Call, Expr, Function, Stmt, View
from irtool.ir.traverse import (
    Substitution,
    body_uses,
    map_body,
    map_operands,
    map_parts,
    reads_memory,
    replace,
    rewrite,
    substitute_body,
    walk,
    without_hints,
)
from irtool.link.definitions import WrongCall
from irtool.ops.tile import summed_as_in_tilelang
from irtool.passes.pipeline import FOR_FINISHED, is_finished, lowering
from irtool.passes.registry import Step
from irtool.syntax.outline import is_printed
from irtool.target.devices import CPU, Target, is_bound_by_tvm, stated_target

INPUT: Final = "input"
LOWERED: Final = "lowering"
"""The name of the one stage that is all of another compiler's work."""
_ADDS_GUARDS: Final = "LegalizeSafeMemoryAccess"
_UNDEFINED: Final = re.compile(r"^unknown name `\w+`$| is not defined here$")
_IMPOSSIBLE: Final = re.compile(r" is used after its memory is freed$|^a named barrier ")
_ADDS_BARRIERS: Final = re.compile("thread_?sync|insert-barriers", re.IGNORECASE)


class Stage(NamedTuple):
    """A function, and the text that its spans are in. In the place of a function there may be the reason for none.

    A stage `is_optional` if it is another compiler's, and so may be beyond what irtool can run. One that
    `is_compiled` runs on the chosen backend.
    """

    name: str
    function: Function | Diagnostic
    source: Source | None
    judges_races: bool = True
    is_optional: bool = False
    is_compiled: bool = False
    seconds: float | None = None
    """That its pass took."""
    judges_schedule: bool = False
    """Whether to look for the races that no barrier would mend, even while others are not judged."""


def _with_races(stages: list[Stage], otherwise: int) -> list[Stage]:
    """Judge races from the last pass that adds barriers on, or else from the stage `otherwise`."""
    first = max((at for at, stage in enumerate(stages) if _ADDS_BARRIERS.search(stage.name)), default=otherwise)
    return [stage._replace(judges_races=at >= first) for at, stage in enumerate(stages)]


def own_stages(
    function: Function, source: Source | None, steps: Sequence[Step], target: Target, only_if_needed: bool
) -> list[Stage]:
    stages = [Stage(INPUT, function, source)]
    if only_if_needed and is_finished(function, target):  # it is taken as written
        steps = [step for step in steps if step.what.name in FOR_FINISHED]
    try:
        for step, result, seconds in lowering(function, steps, target):
            stages.append(Stage(str(step), result, source, seconds=seconds))
    except Diagnostic as refusal:
        done = len(stages) - 1
        return _with_races([*stages, Stage(str(steps[done]) if done < len(steps) else "limits", refusal, source)], 0)
    return _with_races(stages, 0)


def _with_whole_views(function: Function) -> Function:
    """TVM gives the flat view of a strided buffer its first extent times its first stride, which may be too short.

    No code depends on that length, so let such a view reach over all of the buffer.
    """
    whole: Substitution = {
        view: replace(view, shape=(footprint(view.storage, view.shape[0].dtype),))
        for view in (stmt.buffer for stmt in walk(function.body) if isinstance(stmt, View))
        if len(view.storage.strides) > 1 and len(view.shape) == 1 and view.dtype is view.storage.dtype
    }
    return replace(function, body=substitute_body(function.body, whole)) if whole else function


def _with_lazy_selects(function: Function) -> Function:
    """TVM writes a `T.Select` of scalars as `?:` in CUDA, which evaluates only the chosen side."""

    def change(expr: Expr) -> Expr:
        expr = map_operands(expr, change) if reads_memory(expr) else expr
        is_ternary = type(expr) is Call and expr.op == "select" and expr.dtype.lanes == 1 and reads_memory(expr)
        return build.if_then_else(*expr.args) if is_ternary and type(expr) is Call else expr

    def inside(body: Body) -> Body:
        return map_body(body, lambda stmt: (map_parts(stmt, change, inside),))

    return replace(function, body=inside(function.body))


def _without_hints(function: Function) -> Function:
    """A block's `T.reads` may name a let that is only defined inside it, or a buffer that is gone."""

    def change(stmt: Stmt) -> Body | None:
        if not isinstance(stmt, Block):
            return None
        return (map_parts(without_hints(stmt), None, lambda body: rewrite(body, change)),)

    used = body_uses(body := rewrite(function.body, change))
    if body is not function.body:
        body = rewrite(body, lambda stmt: () if isinstance(stmt, Alloc) and stmt.buffer not in used else None)
    return replace(function, body=body)


def _is_the_compilers(fault: Diagnostic, source: Source | None) -> bool:
    """Tell whether what keeps a dump from being read is its compiler's mistake, and not a gap in irtool.

    A compiler checks types as it builds its IR, and TVM's printer declares every name that it uses, if not in order.
    """
    return isinstance(fault, WrongCall) or all(
        each.code == "out-of-bounds"
        or _IMPOSSIBLE.search(each.message)
        or (_UNDEFINED.search(each.message) and not is_printed(source.text if source else ""))
        for each in (fault, *fault.others)
    )


def dumped_stages(versions: Sequence[Version]) -> list[Stage]:
    """The first version is the source."""
    functions = [each.function for each in versions if isinstance(each.function, Function)]
    is_tvm = any(is_bound_by_tvm(each) and stated_target(each) != CPU for each in functions)
    stages, is_folder = [], len(versions) > 2

    @cache
    def as_compiled(function: Function, has_its_guards: bool) -> Function:
        function = as_legalized(function) if has_its_guards else function
        function = _without_hints(function if function is versions[0].function else _with_whole_views(function))
        body = summed_as_in_tilelang(function.body)
        function = function if body is function.body else replace(function, body=body)
        return _with_lazy_selects(function) if is_tvm else function

    guarded = next((at for at, each in enumerate(versions) if _ADDS_GUARDS in each.title), len(versions))
    for at, (title, function, source) in enumerate(versions):
        if isinstance(function, Diagnostic):
            is_gap = function.code == "unsupported" or (
                (is_folder or is_printed(source.text if source else "")) and not _is_the_compilers(function, source)
            )
            for each in (function, *function.others) if is_gap else ():
                each.code = "unsupported"
            stages.append(Stage(title, function, source, is_optional=is_gap))
        else:
            stages.append(Stage(title, as_compiled(function, at >= guarded), source, is_optional=at > 0 and is_folder))
    last = max((at for at, stage in enumerate(stages) if isinstance(stage.function, Function)), default=0)
    return [stage._replace(judges_schedule=True) for stage in _with_races(stages, last)]
