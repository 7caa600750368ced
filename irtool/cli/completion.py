"""What click's shell completion offers for the values that are free text."""

import click


def pass_name(_context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from irtool.passes.registry import pass_names

    return [name for name in pass_names() if name.startswith(typed)]


def pass_list(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """Complete the last of `a,b,c`."""
    before, comma, last = typed.rpartition(",")
    names = [*pass_name(context, parameter, last), *(name for name in ("default", "none") if name.startswith(last))]
    return [before + comma + name for name in names]
