"""The pytest plugin. Every pytest run imports it, so it imports irtool only when a project has opted in."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from irtool.golden.cases import Case


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("irtool_golden", "compare the output of each .tir file with its golden", "bool", default=False)
    parser.addini("irtool_load", "Python files that define passes, for the headers of .tir files to name", "paths")


def pytest_configure(config: pytest.Config) -> None:
    if config.getini("irtool_golden"):
        from irtool.passes.plugins import load_passes

        for path in config.getini("irtool_load"):
            load_passes(path)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> GoldenFile | None:
    if not parent.config.getini("irtool_golden") or file_path.name.startswith("."):
        return None
    from irtool.golden.cases import has_cases

    return GoldenFile.from_parent(parent, path=file_path) if has_cases(file_path) else None


def _as_typed(path: Path, config: pytest.Config) -> Path:
    here = config.invocation_params.dir
    return path.relative_to(here) if path.is_relative_to(here) else path


class GoldenFile(pytest.File):
    def collect(self) -> Iterator[GoldenItem]:
        from irtool.golden.cases import read_cases

        for case in read_cases(self.path):
            yield GoldenItem.from_parent(self, name=case.label or "golden", case=case)


class GoldenItem(pytest.Item):
    def __init__(self, *, case: Case, **node: Any) -> None:
        super().__init__(**node)
        self.case = case

    def runtest(self) -> None:
        from irtool.golden.outcomes import complaint, details, run_case

        if (outcome := run_case(self.case)).status != "passed":
            case = self.case._replace(file=_as_typed(self.case.file, self.config))
            loads = [f"--load={_as_typed(path, self.config)}" for path in self.config.getini("irtool_load")]
            pytest.fail(details(case, outcome, complaint(case, outcome, loads)), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name}::{self.name}"
