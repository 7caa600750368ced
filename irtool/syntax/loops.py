"""Reads what loops and block axes range over."""

from typing import Final, cast

from irtool.diagnostics import Diagnostic, Span, count, suggest
from irtool.ir import build
from irtool.ir.nodes import Axis, AxisKind, Expr, For, Let, LoopKind, Var
from irtool.ir.traverse import reads_memory, replace, subexpressions
from irtool.ir.types import INT32
from irtool.syntax import expressions as read
from irtool.syntax.coercion import unify
from irtool.syntax.context import Context, arguments, items, plain_name, positional
from irtool.syntax.limits import MAX_TERMS, too_long
from irtool.syntax.tree import Syntax

_LOOPS: Final = ("serial", "parallel", "vectorized", "unroll", "thread_binding", "grid")
_RANGE: Final = "start stop step annotations unroll"
_THREADS: Final = (*(f"{unit}.{axis}" for unit in ("blockIdx", "threadIdx", "vthread") for axis in "xyz"), "vthread")
_AXES: Final[dict[str, AxisKind]] = {
    "spatial": "spatial",
    "S": "spatial",
    "reduce": "reduce",
    "R": "reduce",
    "scan": "scan",
    "opaque": "opaque",
}


def bounds(context: Context, start: Syntax | None, stop: Syntax) -> tuple[Expr, Expr]:
    if start:
        return unify(read.operand(context, start), read.operand(context, stop), stop.span)
    end = read.expression(context, stop)
    return build.const(0, end.dtype), end


def thread_axis(context: Context, syntax: Syntax) -> str:
    tag = read.string(context, syntax)
    if tag not in _THREADS:
        raise Diagnostic("unsupported", f"unknown thread axis `{tag}`", syntax.span, help=suggest(tag, _THREADS))
    return tag


def loop_nest(context: Context, names: list[Syntax], call: Syntax, span: Span) -> list[For]:
    """Read `for names in call`, and return its loops, outermost first, with empty bodies."""
    kind = "serial" if call.kind == "call" and call.parts[0].parts == "range" else context.builtin(call)
    if call.kind != "call" or kind not in _LOOPS:
        if kind:
            read.value(context, call)  # which has a better message for a misspelt name
        raise Diagnostic("syntax", "expected a loop's range, such as range(n) or T.grid(n, m)", call.span)
    if kind == "grid":
        kind, given, ranges = "serial", {}, [bounds(context, None, extent) for extent in positional(call)]
    else:
        given = _thread_arguments(call) if kind == "thread_binding" else arguments(call, _RANGE, 1)
        ends = (given["start"], given["stop"]) if "stop" in given else (None, given["start"])
        ranges = [bounds(context, *ends)]
    if len(names) != len(ranges):
        raise Diagnostic("type", f"{count(len(names), 'variable')} for {count(len(ranges), 'loop')}", span)
    thread = thread_axis(context, given["thread"]) if "thread" in given else ""
    step = read.integer(context, given["step"]) if "step" in given else 1
    if step < 1:
        raise Diagnostic("unsupported", "a loop's step must be positive", given["step"].span)
    annotations = read.attributes(context, given.get("annotations"))
    if "unroll" in given:
        wish = read.data(context, given["unroll"])
        annotations = {**annotations, **({"disable_unroll": True} if wish is False else {"pragma_unroll": wish})}
    nest = [
        For(Var(plain_name(name), stop.dtype), start, stop, (), span, cast(LoopKind, kind), thread, step, annotations)
        for name, (start, stop) in zip(names, ranges, strict=True)
    ]
    context.loops.update((loop.var, loop) for loop in nest)
    return nest


def stepped_loop(context: Context, names: list[Syntax], call: Syntax, span: Span) -> tuple[For, Let] | None:
    """Read a serial loop whose step is not a positive constant, as one that counts, and the let of its index."""
    is_serial = call.kind == "call" and (call.parts[0].parts == "range" or context.builtin(call) == "serial")
    given = arguments(call, _RANGE, 1) if is_serial and len(call.parts[1]) > 2 and len(names) == 1 else {}
    step = read.expression(context, given["step"]) if given.keys() >= {"stop", "step"} else build.ONE
    if (build.int_value(step) or 0) > 0:
        return None
    start, stop = bounds(context, given["start"], given["stop"])
    if not (step.dtype.is_int and stop.dtype.is_int) or build.int_value(step) == 0:
        raise Diagnostic("type", "a loop's bounds and its step are integers, and the step is not 0", call.span)
    if reads_memory(start) or reads_memory(step):
        raise Diagnostic("unsupported", "this loop's start or step reads memory", call.span, help="name it first")
    step, var = build.cast(step, stop.dtype), Var(plain_name(names[0]), stop.dtype)
    counter = Var(f"{var.name}_count", var.dtype)
    trips = build.sub(build.const(0, var.dtype), build.binary("//", build.sub(start, stop), step))
    loop = replace(build.loop(counter, trips, (), span), annotations=read.attributes(context, given.get("annotations")))
    return loop, Let(var, build.add(start, build.mul(counter, step)), span)


def _thread_arguments(call: Syntax) -> dict[str, Syntax]:
    given = arguments(call, "start stop thread annotations", 1)
    if "thread" not in given:  # T.thread_binding(32, "threadIdx.x")
        if "stop" not in given or given["stop"].kind != "literal" or not isinstance(given["stop"].parts, str):
            raise Diagnostic("type", 'this loop needs a thread, such as thread="threadIdx.x"', call.span)
        given["thread"] = given.pop("stop")
    return given


def block_axes(context: Context, names: list[Syntax], call: Syntax, span: Span) -> list[Axis]:
    """Read `names = T.axis.something(...)`, and define the names."""
    builtin = context.builtin(call).removeprefix("axis.")
    found: list[tuple[AxisKind, Expr, Expr, Expr]] = []
    if builtin == "remap":
        found = _remapped(context, call)
    elif builtin in _AXES:
        given = arguments(call, "dom binding dtype", 2)
        ends = items(given["dom"])
        domain = bounds(context, ends[0], ends[1]) if len(ends) == 2 else bounds(context, None, given["dom"])
        found = [(_AXES[builtin], *domain, read.expression(context, given["binding"]))]
    else:
        read.value(context, call)
    if len(names) != len(found):
        raise Diagnostic("type", f"{count(len(names), 'name')} for {count(len(found), 'axis', 'axes')}", span)
    axes = []
    for name, (kind, start, stop, value) in zip(names, found, strict=True):
        var = Var(plain_name(name), max(stop.dtype, value.dtype, INT32, key=lambda dtype: dtype.bits))
        terms = context.axis_terms[var] = sum(context.axis_terms.get(each, 1) for each in subexpressions(value))
        if terms > MAX_TERMS:
            raise too_long(call.span)
        context.define(name, var)
        axes.append(Axis(var, kind, start, stop, value, span))
    return axes


def _remapped(context: Context, call: Syntax) -> list[tuple[AxisKind, Expr, Expr, Expr]]:
    given = arguments(call, "kinds bindings dtype", 2)
    kinds, bindings = read.string(context, given["kinds"]), items(given["bindings"])
    if len(kinds) != len(bindings) or set(kinds) - set("SR"):
        raise Diagnostic("type", "expected an S or an R for each loop", given["kinds"].span)
    found: list[tuple[AxisKind, Expr, Expr, Expr]] = []
    for letter, binding in zip(kinds, bindings, strict=True):
        loop = context.loops.get(read.expression(context, binding))
        if loop is None:
            raise Diagnostic(
                "type", "expected a loop's variable", binding.span, help="use T.axis.spatial(extent, value)"
            )
        found.append((_AXES[letter], loop.start, loop.stop, loop.var))
    return found
