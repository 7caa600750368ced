"""Checks each function of a module: through irtool's own passes, or through another compiler's versions of it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Final, NamedTuple

from irtool.analysis.pending import pending_passes
from irtool.check.dumps import History
from irtool.check.judge import judge, unread
from irtool.check.settings import Settings
from irtool.check.sizes import NoSizes
from irtool.check.stages import INPUT, Stage, dumped_stages, own_stages
from irtool.check.verdicts import Verdict
from irtool.diagnostics import Diagnostic, Source, UsageError, located_in
from irtool.ir.nodes import Function, Module, Var
from irtool.passes.registry import parse_passes
from irtool.progress import part
from irtool.runtime.arguments import with_block_sizes
from irtool.runtime.backends import find_backend
from irtool.target.devices import Target
from irtool.workers import ahead

_MANY: Final = 5  # functions


class _Check(NamedTuple):
    """`stages` gives those that are known before any sizes are chosen."""

    name: str
    stages: Callable[[], list[Stage]]
    run: Callable[[Settings], Verdict]


def check_passes(module: Module, passes: str | None, target: Target | None, settings: Settings) -> list[Verdict]:
    def machine_for(function: Function) -> Target:
        with located_in(module.source):
            return find_backend(settings.backend).choose_target(function, target)

    @cache
    def lowered(function: Function) -> list[Stage]:
        machine = machine_for(function)
        steps = parse_passes("default" if passes is None else passes, {machine}, pending_passes(function))
        return own_stages(function, module.source, steps, machine, passes is None)

    def check(function: Function, settings: Settings) -> Verdict:
        def stages_at(sizes: Mapping[Var, float]) -> list[Stage]:
            return lowered(with_block_sizes(function, sizes))

        return judge(function, module.source, stages_at, machine_for(function), settings, is_foreign=False)

    checks = [_Check(each.name, partial(lowered, each), partial(check, each)) for each in module.functions]
    faulty = [unread(name, Stage(INPUT, fault, module.source)) for name, fault in module.faults.items()]
    return _in_turn(checks, faulty, settings)


def check_histories(histories: Sequence[History], target: Target | None, settings: Settings) -> list[Verdict]:
    """The first version of each function is its source."""

    def check(name: str, stages: list[Stage], settings: Settings) -> Verdict:
        function, source = stages[0].function, stages[0].source
        if isinstance(function, Diagnostic):
            return unread(name, stages[0])
        last, where = [(stage.function, stage.source) for stage in stages if isinstance(stage.function, Function)][-1]
        with located_in(where):
            machine = find_backend(settings.backend).choose_target(last, target)
        return judge(function, source, lambda _: stages, machine, settings, is_foreign=True)

    staged = [(each.name, dumped_stages(each.versions)) for each in histories]
    return _in_turn([_Check(name, own.copy, partial(check, name, own)) for name, own in staged], [], settings)


def _in_turn(checks: Sequence[_Check], faulty: list[Verdict], settings: Settings) -> list[Verdict]:
    """One function's fault does not stop the others. Processes share many functions, or else each one's stages."""
    names = [each.name for each in checks] + [each.function for each in faulty]
    if settings.reference and len(names) > 1:
        raise UsageError(f"a reference is for one function: choose it with --function, from {', '.join(names[:8])}")
    is_many = len(checks) >= _MANY
    jobs = settings.jobs if is_many and settings.backend == "sim" else 1
    settings = settings._replace(jobs=settings.jobs // jobs, is_one_of_many=is_many)

    def verdict_on(check: _Check) -> Verdict:
        try:
            return check.run(settings)
        except Diagnostic as fault:
            if len(checks) == 1 and fault.code != "unsupported":
                raise
            return unread(check.name, Stage(INPUT, fault, fault.source))
        except NoSizes as error:
            if len(checks) == 1:
                raise
            lack = Diagnostic("unsupported", str(error), None, help=f"check it alone, with --function {check.name}")
            return unread(check.name, Stage(INPUT, lack, None))

    shared: list[object] = []
    for check in checks if jobs > 1 else ():
        with suppress(Diagnostic):
            shared += [each for stage in check.stages() for each in (stage.function, stage.source)]
    shared, verdicts = [each for each in shared if isinstance(each, (Function, Source))], []
    with ahead({at: partial(verdict_on, each) for at, each in enumerate(checks)}, jobs, shared) as take:
        for at, check in enumerate(checks):
            with part(at, len(checks), check.name * is_many):
                verdicts.append(take(at) or verdict_on(check))
    if settings.reference and verdicts:
        settings.reference.report(verdicts[0])
    return verdicts + faulty
