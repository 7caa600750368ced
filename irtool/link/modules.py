"""Reads a script as a module of linked functions. One that cannot be read or linked does not stop the others."""

import re

from irtool.analysis.kernels import is_bound
from irtool.diagnostics import Diagnostic, count, locate
from irtool.ir.nodes import Body, Function, Module, Store
from irtool.ir.traverse import children
from irtool.link.mbarriers import with_plain_mbarriers
from irtool.syntax.reader import Script


def linked(script: Script, name: str, others: dict[str, Script], home: Script, called: set[str]) -> Function:
    """Return a function of a script, linked with those of `others`, whose names are added to `called`."""
    function = script.function(name)
    if function.is_linked:
        return _finished(function)
    from irtool.link.definitions import Definition
    from irtool.link.linking import link

    def find(callee: str) -> Definition | None:
        if callee not in others:
            return None
        called.add(callee)
        return Definition(others[callee].function(callee), others[callee].source)

    try:
        return _finished(link(Definition(function, script.source), find, home.source))
    except Diagnostic as fault:
        locate([fault], home.source)
        raise


def _finished(function: Function) -> Function:
    function = with_plain_mbarriers(function)
    if not _stores_a_local(function.body):
        return function
    from irtool.link.host_scalars import with_host_scalars

    return with_host_scalars(function)


def _stores_a_local(body: Body) -> bool:
    """Tell whether anything outside the loops over threads stores to local memory."""
    is_direct = any(type(stmt) is Store and stmt.target.buffer.scope == "local" for stmt in body)
    return is_direct or any(_stores_a_local(children(stmt)) for stmt in body if stmt.BODIES and not is_bound(stmt))


def read_module(script: Script, only: str | None, links: bool) -> Module:
    """Read every function, or `only` one. Those that are inlined into others go, unless a Relax function names them."""
    functions, faults, called = dict[str, Function](), dict[str, Diagnostic](), set[str]()
    scripts = dict.fromkeys(script.texts, script)
    for name in [only] if only else script.texts:
        try:
            functions[name] = linked(script, name, scripts, script, called) if links else script.function(name)
        except Diagnostic as fault:
            faults[name] = fault
    called -= {only, *(word for each in script.relax if called for word in re.findall(r"\w+", each.text))}
    gone = called if called < script.texts.keys() and not only else set()
    if gone:
        names = ", ".join(f"`{name}`" for name in sorted(gone)[:3]) + ", ..." * (len(gone) > 3)
        script.source.notes.append(f"{script.source.name}: inlined {count(len(gone), 'function')}: {names}")
    kept = [function for name, function in functions.items() if name not in gone]
    return script.module(kept, {name: fault for name, fault in faults.items() if name not in gone}, not only)
