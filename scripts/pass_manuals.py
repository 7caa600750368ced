"""Prints docs/pass-manuals.md, from the passes' own docstrings."""

from irtool.passes.registry import CPU_ONLY, DEFAULT_CHAIN, FRONT_ENDS, GPU_ONLY, Pass, find_pass

TOP = """# The passes

These are the passes of the default pipeline, in order. `make docs` generates this page from their docstrings, and
`irtool passes NAME` adds an example. [Reductions and barriers](passes.md) has what several of them share."""


def overview() -> str:
    def runs(name: str) -> str:
        limits = {"if needed": FRONT_ENDS, "for a GPU": GPU_ONLY, "for `c`": CPU_ONLY}
        return ", ".join(text for text, names in limits.items() if name in names) or "always"

    rows = [f"| [`{name}`](#{name}) | {find_pass(name).summary} | {runs(name)} |" for name in DEFAULT_CHAIN]
    return "\n".join(["| Pass | Job | Runs |", "|---|---|---|", *rows])


def section(what: Pass) -> str:
    rows = [f"| `{key}` | `{str(each.default).lower()}` | {each.help} |" for key, each in what.options.items()]
    options = "\n".join(["| Option | Default | Meaning |", "|---|---|---|", *rows]) if rows else ""
    return "\n\n".join(filter(None, (f"## {what.name}", *what.prose, options)))


if __name__ == "__main__":
    print(TOP, overview(), *(section(find_pass(name)) for name in DEFAULT_CHAIN), sep="\n\n")
