"""Times `irtool golden` beside one TVM process on the same files, and diffs beside the lowering that they show."""

import re
import tempfile
from itertools import cycle, islice
from pathlib import Path

from against_tvm import TOOLS, large_module, medians, scheduled_samples
from rich import box
from rich.console import Console
from rich.table import Table

from irtool import api

FILES = 1000
IRTOOL = TOOLS["irtool"]


def write_suite(folder: Path) -> list[Path]:
    """No two files are the same, and each has the one default case."""
    samples = [re.sub(r"# irtool.*\n", "", text) for text in scheduled_samples()]
    pairs = [(text, api.text(api.lower(api.parse(text)).module)) for text in samples]
    for at, pair in enumerate(islice(cycle(pairs), FILES)):
        for suffix, text in zip((".tir", ".golden"), pair, strict=True):
            (folder / f"{at}{suffix}").write_text(text.replace("def main(", f"def kernel_{at}("))
    return sorted(folder.glob("*.tir"))


def main() -> None:
    table = Table("job", "time", "peer", "its time", "ratio", box=box.MARKDOWN)

    def row(job: str, seconds: float, peer: str, theirs: float) -> None:
        table.add_row(job, f"{seconds:.2f} s", peer, f"{theirs:.2f} s", f"{seconds / theirs:.2f}")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = write_suite(folder)
        golden = [*IRTOOL, "golden", folder]
        every, one, tvm = medians((golden, 0), ([*golden, "-j1"], 0), ([*TOOLS["TVM"], "lower", *files], 0))
        row(f"golden, {FILES:,} files", every, "TVM lowers them", tvm)
        row("the same, -j1", one, "TVM lowers them", tvm)

        before, after = folder / "before.tir", folder / "after.tir"
        before.write_text(large_module())
        after.write_text(api.text(api.lower(api.load(before)).module))
        lower = [*IRTOOL, "lower", before]
        plain, staged, piped, shown, pair = medians(
            (lower, 0),
            ([*lower, "--stop-after", "vectorize-loops"], 0),  # in one process, as --diff lowers
            ([*lower, "--diff"], 0),
            ([*lower, "--diff", "--color=always"], 0),
            ([*IRTOOL, "diff", before, after], 1),
        )
        row("the diffs of lower --diff, piped", piped - staged, "lower", plain)
        row("the same, for a terminal", shown - staged, "lower", plain)
        row("diff of the module and its lowering", pair, "lower", plain)
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
