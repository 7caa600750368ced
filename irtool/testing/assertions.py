"""`check_kernel` and `check_passes`: each puts its subject into files, and runs `irtool check` on those."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final, Unpack

from irtool import api
from irtool.check.dumps import NoFunction
from irtool.check.verdicts import Verdict
from irtool.testing.compilers import lower
from irtool.testing.kernels import kernel_of, target_name
from irtool.testing.recording import recording
from irtool.testing.reproducers import Failure, Options, Reproducer, workspace

_NOTHING_SEEN: Final = """check_passes saw no compilation{of}, so nothing was checked.
Import TVM or TileLang before the block, and compile inside it, in this process."""


def check_kernel(kernel: object, *, own_compiler: bool | None = None, **options: Unpack[Options]) -> list[Verdict]:
    """Raise `AssertionError` unless a kernel and its lowering are sound, and agree with the `reference`, if any.

    `kernel` is text, a path, a TVM function or module, or a TileLang function, `@tilelang.jit` or compiled kernel.
    With `own_compiler`, TVM or TileLang lowers it, and not irtool. That is the default for a compiled kernel.
    """
    __tracebackhide__ = True
    with workspace(options) as folder:
        found = kernel_of(kernel, options.get("sizes") or {}, folder)
        options["sizes"], target = found.sizes, options.get("target") or found.target
        if not (found.is_compiled and "passes" not in options if own_compiler is None else own_compiler):
            options["target"] = target and target_name(target)
            return _judged([(found.path, folder)], options)
        if found.native is None:
            raise api.UsageError("own_compiler needs an object of TVM or TileLang, since irtool never executes text")
        with recording(folder) as compilations:
            lower(found.native, target, found.config)
        options["target"] = None  # the dumps have it
        return _judged([(each / "dumps", each) for each in compilations], options)


@contextmanager
def check_passes(**options: Unpack[Options]) -> Iterator[list[Verdict]]:
    """Raise `AssertionError` unless the block compiles with TVM or TileLang, and each pass keeps the meaning.

    The list that it gives holds the verdicts once the block has ended.
    """
    __tracebackhide__ = True
    verdicts: list[Verdict] = []
    with workspace(options) as folder:
        options["target"] = (target := options.get("target")) and target_name(target)
        with recording(folder) as compilations:
            yield verdicts
        verdicts += _judged([(each / "dumps", each) for each in compilations], options)


def _judged(subjects: list[tuple[Path, Path]], options: Options) -> list[Verdict]:
    """Check each subject, with its folder for the files that repeat a failure."""
    __tracebackhide__ = True
    verdicts, failures = [], []
    for subject, folder in subjects:
        reproducer = Reproducer(subject, folder, options)
        try:
            own, failure = reproducer.check()
        except NoFunction:  # such as a Relax pass before there is any TIR
            continue
        verdicts += own
        failures += [failure] if failure else []
    if failures:
        raise Failure("\n\n".join(failures))
    if not verdicts:
        name = options.get("function")
        raise AssertionError(
            _NOTHING_SEEN.format(of=f" of `{name}`" if name else " of a TIR function" * bool(subjects))
        )
    return verdicts
