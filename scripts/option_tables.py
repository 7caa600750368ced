"""Prints docs/options.md, from the command line's own declarations."""

from collections.abc import Iterable

import click

from irtool.cli.commands import irtool

TOP = """# Options

`make docs` generates this page from the text of `--help`. [Commands](commands.md) has targets and exit statuses."""


def table(heads: list[str], rows: Iterable[list[str]]) -> str:
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in (heads, ["---"] * len(heads), *rows))
    return "\n".join(f"| {line} |" for line in lines)


def sections() -> list[str]:
    """An option that several commands have is listed once."""
    root, users = click.Context(irtool), dict[tuple[str, str], list[str]]()
    for name in irtool.list_commands(root):
        command = irtool.get_command(root, name)
        for option in (each for each in command.params if isinstance(each, click.Option) and not each.hidden):
            spelling, _ = option.get_help_record(click.Context(command, root))
            users.setdefault((f"`{spelling}`", option.help), []).append(name)
    shared = [[key[0], ", ".join(names), key[1]] for key, names in users.items() if len(names) > 1]
    found = ["## Of several commands", table(["Option", "Commands", "Meaning"], shared)]
    for name in irtool.list_commands(root):
        if own := [list(key) for key, names in users.items() if names == [name]]:
            found += [f"## Only of `{name}`", table(["Option", "Meaning"], own)]
    return found


if __name__ == "__main__":
    print(TOP, *sections(), sep="\n\n")
