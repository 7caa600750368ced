"""Finds the cases under some paths, and the goldens that belong to none."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from irtool.diagnostics import Diagnostic, UsageError
from irtool.golden.cases import SUFFIXES, Case, has_cases, read_cases


class Suite(NamedTuple):
    cases: list[Case]
    orphans: list[Path]
    empty: list[Path]
    """The folders that hold no case."""


def find_suite(paths: Iterable[Path]) -> Suite:
    """A path is a folder, a `.tir` or `.py` file, or the golden of one case, which need not exist yet."""
    cases: dict[tuple[Path, str, str], Case] = {}
    goldens: dict[Path, None] = {}
    empty: list[Path] = []
    listing, resolved = cache(_by_first_name), cache(Path.resolve)

    @cache
    def cases_of(file: Path) -> list[Case]:
        return read_cases(file) if has_cases(file) else []

    def owners(golden: Path) -> list[Case]:
        """A file whose headers cannot be read keeps all that may be its own."""
        files = dict.fromkeys(stem.with_suffix(each) for stem in (golden, golden.with_suffix("")) for each in SUFFIXES)
        near = (case for file in files if file.is_file() for case in cases_of(file))
        return [case for case in near if case.golden == golden or isinstance(case.request, Diagnostic)]

    for path in paths:
        if path.is_dir():
            found = list(_files_under(path))
            chosen = [case for file in found for case in cases_of(file)]
            near = [file for file in found if file.suffix == ".golden"]
            empty += [] if chosen else [path]
        elif path.suffix == ".golden":
            chosen = owners(path)
            near = [path] if chosen or path.stat() else []
        elif path.stat() and (chosen := cases_of(path)):
            near = listing(path.parent).get(path.name.partition(".")[0], [])
        elif path.suffix == ".py":
            raise UsageError(f"{path} needs a header, such as `# irtool: lower`")
        else:
            raise UsageError(f"{path} is not a folder, or a .tir, .py or .golden file")
        cases |= {(resolved(case.file.parent), case.file.name, case.label): case for case in chosen}
        goldens |= dict.fromkeys(near)
    return Suite(list(cases.values()), [golden for golden in goldens if not owners(golden)], empty)


def _files_under(folder: Path) -> Iterator[Path]:
    """Hidden files and folders are left out. A link to a folder is followed, as pytest follows it."""

    def fail(error: OSError) -> None:
        raise error

    seen = set[str]()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _by_first_name(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for golden in sorted(folder.glob("*.golden")):
        found.setdefault(golden.name.partition(".")[0], []).append(golden)
    return found
