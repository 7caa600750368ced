"""Runs a GPU benchmark's cases: picks them, prints and saves each row as it comes, keeps to a budget, and resumes."""

import argparse
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from math import inf
from multiprocessing import get_context
from pathlib import Path
from time import monotonic
from typing import Any, Protocol

import irtool
from irtool import api
from irtool.runtime.messages import Unavailable

Row = dict[str, Any]

WORKERS = min(14, os.cpu_count() or 1)
BATCH = 4 * WORKERS


class Benchmark(Protocol):
    """`setting` names all that its figures depend on but the code. `prepare` runs in other processes."""

    setting: str
    prepare: Callable[[Any], Any]

    def measure(self, case: Any, prepared: Any) -> Row: ...

    def line(self, case: Any, row: Row) -> str: ...

    def summary(self, rows: dict[Any, Row]) -> str: ...


def options(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("words", nargs="*", help="run only the kernels whose names hold all of these")
    parser.add_argument("--seconds", type=float, default=inf, help="start nothing more after this long")
    parser.add_argument("--rows", type=Path, default=Path("build", f"{name}.jsonl"), help="where rows are saved")
    parser.add_argument("--again", action="store_true", help="also measure the rows that are saved")
    return parser


def code_digest() -> str:
    folders = Path(irtool.__file__).parent, Path(__file__).parent
    paths = [path for folder in folders for pattern in ("*.py", "*.xz") for path in sorted(folder.rglob(pattern))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def saved_rows(path: Path, key: Row) -> dict[str, Row]:
    """Return the latest row of each kernel. A line that a killed run left unfinished is passed over."""
    lines = path.read_text().splitlines() if path.exists() else []
    rows = [json.loads(line) for line in lines if line.endswith('"end": true}')]
    return {row["kernel"]: row for row in rows if key.items() <= row.items()}


def run(benchmark: Benchmark, cases: Sequence[Any], arguments: argparse.Namespace, map_all: Any = map) -> int:
    """Return the exit status, which is 1 if a result of irtool's is wrong."""
    deadline, key = monotonic() + arguments.seconds, {"setting": benchmark.setting, "code": code_digest()}
    chosen = [case for case in cases if all(word in str(case) for word in arguments.words)]
    if not chosen:
        sys.exit(f"error: no kernel's name holds {' and '.join(map(repr, arguments.words))}")
    saved = {} if arguments.again else saved_rows(arguments.rows, key)
    rows = {case: saved[str(case)] for case in chosen if str(case) in saved}
    print(benchmark.setting, *(benchmark.line(case, row) for case, row in rows.items()), sep="\n", flush=True)
    waiting = [case for case in chosen if case not in rows]
    arguments.rows.parent.mkdir(parents=True, exist_ok=True)
    # Preparing may use the GPU, so it takes turns with timing.
    while waiting and monotonic() < deadline:
        batch, waiting = waiting[:BATCH], waiting[BATCH:]
        for case, prepared in zip(batch, list(map_all(benchmark.prepare, batch)), strict=True):
            if monotonic() < deadline:
                rows[case] = {"kernel": str(case), **benchmark.measure(case, prepared), **key, "end": True}
                print(benchmark.line(case, rows[case]), flush=True)
                with arguments.rows.open("a") as file:
                    file.write("\n" + json.dumps(rows[case]))
    if rows:
        print("\n" + benchmark.summary({case: rows[case] for case in chosen if case in rows}))
    if len(rows) < len(chosen):
        print(f"Out of time, with {len(rows)} of {len(chosen)} kernels measured. The same command goes on from here.")
    return int(any("irtool" in row["wrong"] for row in rows.values()))


@contextmanager
def workers() -> Iterator[Any]:
    """Yield a `map` over processes, and end with a message if there is no GPU."""
    try:
        with ProcessPoolExecutor(WORKERS, get_context("spawn")) as pool:
            yield pool.map
    except (Unavailable, api.UsageError) as error:
        sys.exit(f"error: {error}")


def markdown(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *lines))
