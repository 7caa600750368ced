"""The three things to check: irtool's own passes on a module, another compiler's output, and a folder of dumps."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Final

from irtool.analysis.pending import pending_passes
from irtool.check.judge import judge
from irtool.check.settings import Settings
from irtool.check.stages import Stage, dumped_stages, own_stages
from irtool.check.verdicts import Verdict
from irtool.diagnostics import Diagnostic, UsageError, located_in
from irtool.ir.nodes import Function, Module, Var
from irtool.passes.registry import parse_passes
from irtool.progress import part
from irtool.runtime.arguments import with_block_sizes
from irtool.runtime.backends import find_backend
from irtool.target.devices import Target

_DUMP: Final = re.compile(r"(\d+)[-_.].*\.(?:tir|py|txt)")
_HOST_CODE: Final = re.compile(rb"\bModule\.\w+\(|call_packed|call_ffi_kernel|tvm_struct_get")

Dumps = Sequence[tuple[str, Module | Diagnostic]]
"""Each stage's name, with its module or the reason why that cannot be read."""


def check_passes(module: Module, passes: str | None, target: Target | None, settings: Settings) -> list[Verdict]:
    def check(function: Function) -> Verdict:
        machine = find_backend(settings.backend).choose_target(function, target)
        steps = parse_passes("default" if passes is None else passes, {machine}, pending_passes(function))
        lowered = cache(lambda bound: own_stages(bound, module.source, steps, machine, passes is None))

        def stages_at(sizes: Mapping[Var, float]) -> list[Stage]:
            return lowered(with_block_sizes(function, sizes))

        return judge(function, module.source, stages_at, machine, settings, is_foreign=False)

    return _each_function(module, check)


def check_dumps(source: Module, dumps: Dumps, target: Target | None, settings: Settings) -> list[Verdict]:
    """The first dump is the source."""

    def check(function: Function) -> Verdict:
        stages = dumped_stages(function.name, dumps)
        last = [stage.function for stage in stages if isinstance(stage.function, Function)][-1]
        machine = find_backend(settings.backend).choose_target(last, target)
        return judge(function, source.source, lambda _: stages, machine, settings, is_foreign=True)

    return _each_function(source, check)


def _each_function(module: Module, check: Callable[[Function], Verdict]) -> list[Verdict]:
    verdicts = []
    for at, function in enumerate(module.functions):
        with part(at, len(module.functions)), located_in(module.source):
            verdicts.append(check(function))
    return verdicts


def read_dumps(folder: Path, read: Callable[[Path], Module]) -> Dumps:
    """Read a folder's numbered files in order. One with the same text as the last is the same module."""
    numbered = [(int(found[1]), path) for path in folder.iterdir() if (found := _DUMP.fullmatch(path.name))]
    if not numbered:
        raise UsageError(f"{folder} holds no numbered dumps, such as 00_input.tir or 003_LowerInitBlock.py")
    dumps: list[tuple[str, Module | Diagnostic]] = []
    last = None
    for _, path in sorted(numbered):
        text, last = last, path.read_bytes()
        try:
            dumps.append((path.stem, dumps[-1][1] if text == last else read(path)))
        except Diagnostic as error:
            if _HOST_CODE.search(last):
                error.code, error.message = "unsupported", "it holds host code"
            dumps.append((path.stem, error))
    return dumps
