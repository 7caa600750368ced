"""Checks each function of a module: through irtool's own passes, or through another compiler's versions of it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

from irtool.analysis.pending import pending_passes
from irtool.check.dumps import History
from irtool.check.judge import judge, unread
from irtool.check.settings import Settings
from irtool.check.sizes import NoSizes
from irtool.check.stages import INPUT, Stage, dumped_stages, own_stages
from irtool.check.verdicts import Verdict
from irtool.diagnostics import Diagnostic, UsageError, located_in
from irtool.ir.nodes import Function, Module, Var
from irtool.passes.registry import parse_passes
from irtool.progress import part
from irtool.runtime.arguments import with_block_sizes
from irtool.runtime.backends import find_backend
from irtool.target.devices import Target


def check_passes(module: Module, passes: str | None, target: Target | None, settings: Settings) -> list[Verdict]:
    def check(function: Function) -> Verdict:
        with located_in(module.source):
            machine = find_backend(settings.backend).choose_target(function, target)
        steps = parse_passes("default" if passes is None else passes, {machine}, pending_passes(function))
        lowered = cache(lambda bound: own_stages(bound, module.source, steps, machine, passes is None))

        def stages_at(sizes: Mapping[Var, float]) -> list[Stage]:
            return lowered(with_block_sizes(function, sizes))

        return judge(function, module.source, stages_at, machine, settings, is_foreign=False)

    checks = [(each.name, partial(check, each)) for each in module.functions]
    faulty = [unread(name, Stage(INPUT, fault, module.source)) for name, fault in module.faults.items()]
    return _in_turn(checks, faulty, settings)


def check_histories(histories: Sequence[History], target: Target | None, settings: Settings) -> list[Verdict]:
    """The first version of each function is its source."""

    def check(history: History) -> Verdict:
        stages = dumped_stages(history.versions)
        function, source = stages[0].function, stages[0].source
        if isinstance(function, Diagnostic):
            return unread(history.name, stages[0])
        last, where = [(stage.function, stage.source) for stage in stages if isinstance(stage.function, Function)][-1]
        with located_in(where):
            machine = find_backend(settings.backend).choose_target(last, target)
        return judge(function, source, lambda _: stages, machine, settings, is_foreign=True)

    return _in_turn([(each.name, partial(check, each)) for each in histories], [], settings)


def _in_turn(
    checks: Sequence[tuple[str, Callable[[], Verdict]]], faulty: list[Verdict], settings: Settings
) -> list[Verdict]:
    """One function's fault does not stop the others."""
    names = [name for name, _ in checks] + [each.function for each in faulty]
    if settings.reference and len(names) > 1:
        raise UsageError(f"a reference is for one function: choose it with --function, from {', '.join(names[:8])}")
    verdicts = []
    for at, (name, check) in enumerate(checks):
        with part(at, len(checks)):
            try:
                verdicts.append(check())
            except Diagnostic as fault:
                if len(checks) == 1 and fault.code != "unsupported":
                    raise
                verdicts.append(unread(name, Stage(INPUT, fault, fault.source)))
            except NoSizes as error:
                if len(checks) == 1:
                    raise
                lack = Diagnostic("unsupported", str(error), None, help=f"check it alone, with --function {name}")
                verdicts.append(unread(name, Stage(INPUT, lack, None)))
    if settings.reference and verdicts:
        settings.reference.report(verdicts[0])
    return verdicts + faulty
