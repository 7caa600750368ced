"""Prints docs/pass-manuals.md, from the passes' own docstrings."""

from irtool.passes.registry import DEFAULT_CHAIN, Pass, find_pass

TOP = """# Each pass

`python scripts/pass_manuals.py` prints this page from the passes' docstrings. `irtool passes NAME` shows the same text
with an example."""


def section(what: Pass) -> str:
    rows = [f"| `{key}` | `{str(each.default).lower()}` | {each.help} |" for key, each in what.options.items()]
    options = "\n".join(["| Option | Default | Meaning |", "|---|---|---|", *rows]) if rows else ""
    return "\n\n".join(filter(None, (f"## {what.name}", *what.prose, options)))


if __name__ == "__main__":
    print(TOP, *(section(find_pass(name)) for name in DEFAULT_CHAIN), sep="\n\n")
