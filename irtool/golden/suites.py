"""Finds the cases under some paths, and the goldens that belong to none."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from irtool.diagnostics import Diagnostic, UsageError
from irtool.golden.cases import Case, read_cases


class Suite(NamedTuple):
    cases: list[Case]
    orphans: list[Path]


def find_suite(paths: Iterable[Path]) -> Suite:
    """A path is a folder, a `.tir` or `.py` file, or the golden of one case, which need not exist yet.

    In a folder, a `.py` file counts only once it has a header and a golden: most hold no kernel.
    """
    cases: dict[tuple[Path, str], Case] = {}
    goldens: dict[Path, None] = {}
    files: dict[Path, list[Case]] = {}
    listings: dict[Path, dict[str, list[Path]]] = {}

    def cases_of(file: Path) -> list[Case]:
        if file not in files:
            files[file] = read_cases(file)
        return files[file]

    def owners(golden: Path) -> list[Case]:
        """A file whose headers cannot be read keeps all that may be its own."""
        stems = dict.fromkeys((golden, golden.with_suffix("")))
        tir, python = (
            [case for stem in stems if (file := stem.with_suffix(suffix)).is_file() for case in cases_of(file)]
            for suffix in (".tir", ".py")
        )
        own = [case for case in tir if case.golden == golden or isinstance(case.request, Diagnostic)]
        return own or [case for case in python if case.golden == golden and case.span]

    for path in paths:
        if path.is_dir():
            found = list(_files_under(path))
            chosen = [case for file in found if file.suffix == ".tir" for case in cases_of(file)]
            near = [file for file in found if file.suffix == ".golden"]
            scripts = dict.fromkeys(case.file for each in near for case in owners(each) if case.file.suffix == ".py")
            chosen += [case for file in scripts for case in cases_of(file)]
        elif path.suffix == ".golden":
            chosen = owners(path)
            near = [path] if chosen or path.stat() else []
        elif path.stat() and path.suffix in (".tir", ".py"):
            if path.suffix == ".py" and (path.with_suffix(".tir").exists() or not cases_of(path)[0].span):
                raise UsageError(f"{path} needs a header, such as `# irtool: lower`, and no .tir file of its name")
            if path.parent not in listings:
                listings[path.parent] = _by_first_name(path.parent)
            chosen, near = cases_of(path), listings[path.parent].get(path.name.partition(".")[0], [])
        else:
            raise UsageError(f"{path} is not a folder, or a .tir, .py or .golden file")
        cases |= {(case.file.absolute(), case.label): case for case in chosen}
        goldens |= dict.fromkeys(near)
    return Suite(list(cases.values()), [golden for golden in goldens if not owners(golden)])


def _files_under(folder: Path) -> Iterator[Path]:
    """Hidden files and folders are left out."""

    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _by_first_name(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for golden in sorted(folder.glob("*.golden")):
        found.setdefault(golden.name.partition(".")[0], []).append(golden)
    return found
