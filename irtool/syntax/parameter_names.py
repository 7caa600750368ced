"""Gives a TileLang program's parameters their author's names. Its printer calls a buffer `A_1` if the handle is `A`."""

import re
from typing import Final

from irtool.ir.nodes import Buffer, Function
from irtool.ir.traverse import Substitution, replace, substitute_body

_PRINTED_NAMES: Final = "irtool.printed_names"


def with_authors_names(function: Function, handles: list[str]) -> Function:
    """`handles` are the names in the signature. Those that are given up stay in an attribute."""
    taken, renamed, printed = {each.name for each in (*function.params, *function.sizes)}, Substitution(), {}
    for param, name in zip(function.params, handles, strict=True):
        if isinstance(param, Buffer) and name not in taken and re.fullmatch(rf"{name}_\d+", param.name):
            renamed[param], printed[name] = replace(param, name=name), param.name
    if not renamed:
        return function
    params, attrs = tuple(renamed.get(each, each) for each in function.params), {_PRINTED_NAMES: printed}
    return replace(
        function, params=params, attrs={**function.attrs, **attrs}, body=substitute_body(function.body, renamed)
    )


def printed_names(function: Function) -> dict[str, str]:
    """Return the parameter that each name of TileLang's printer stands for."""
    names, own = function.attrs.get(_PRINTED_NAMES), {each.name for each in function.params}
    pairs = names.items() if isinstance(names, dict) else ()
    return {str(printed): name for name, printed in pairs if name in own and printed not in own}
