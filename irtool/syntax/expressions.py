"""Reads expressions, and the plain data that attributes hold."""

import math
from collections.abc import Callable
from typing import Any, Final, TypeVar

from irtool.diagnostics import Diagnostic, Source, Span, count, suggest
from irtool.ir import build
from irtool.ir.addressing import constant_difference
from irtool.ir.nodes import Access, Attrs, Buffer, Call, Const, Expr, Reducer, TargetSpec, Value, Var
from irtool.ir.operation import Operation, Operator, StatementOp, misuse, with_spelling
from irtool.ir.types import INT32, INT64, SCALARS, UINT8, DType, ceil_div, find_dtype
from irtool.ops.arithmetic import Elementwise
from irtool.ops.derived import Derived
from irtool.ops.expanded import Expanded
from irtool.ops.library import library_call
from irtool.ops.macro import Macro
from irtool.ops.structure import Extern
from irtool.ops.warp import WarpOp, WarpReduction
from irtool.syntax import pointers, unlinked
from irtool.syntax.coercion import NUMBER, Operand, checked, choose, literal, operate, python_operator, typed, unify
from irtool.syntax.context import Context, arguments, is_string, items, names_in, plain_name, positional
from irtool.syntax.limits import MAX_DEPTH, require_small, too_deep
from irtool.syntax.parser import parse
from irtool.syntax.tree import Syntax
from irtool.syntax.vocabulary import FRONT_END, unknown_builtin

_T = TypeVar("_T")

_CONSTANTS: Final = {"True": True, "False": False, "None": None}


def _operations(name: str) -> list[Operation]:
    """A search for a name that has no record would import every family of them."""
    return with_spelling(name) if name and name not in _SPECIAL and not find_dtype(name) else []


def spelled_operator(name: str) -> Operator | None:
    return next((each for each in _operations(name) if isinstance(each, Operator)), None)


def statement_ops(context: Context, syntax: Syntax) -> list[StatementOp]:
    """Return the operations with effects that a call may stand for."""
    name = context.builtin(syntax) if syntax.kind == "call" else ""
    if name == "call_extern" and syntax.parts[1][1:] and (function := syntax.parts[1][1]).kind == "literal":
        name += f":{function.parts}"
    elif name == "ptx.cp":
        name += ":" + ".".join(each.parts for each in syntax.parts[1] if is_string(each) and each.parts)
    return [each for each in _operations(name) if isinstance(each, StatementOp)]


def value(context: Context, syntax: Syntax) -> Any:
    """Return whatever the syntax stands for: an expression, a bare number, a buffer, a string, a tuple, ..."""
    kind, span, parts = syntax
    if kind == "name":
        found = context.names.get(parts)
        return found if found is not None else _unbound_name(context, syntax)
    if kind == "literal":
        return parts
    context.depth += 1
    if context.depth > MAX_DEPTH:
        raise too_deep(span)
    result: Any
    if kind == "operator":
        result = python_operator(parts[0], [operand(context, each) for each in parts[1]], span)
    elif kind == "index":
        result = (parts[0].kind == "index" and unlinked.metadata(context, syntax)) or access(context, syntax)
    elif kind == "call":
        result = _call(context, syntax)
    elif kind == "compare":
        sides = [operand(context, each) for each in parts[1]]
        result = python_operator(parts[0][0], sides[:2], span)
        for at, symbol in enumerate(parts[0][1:], 1):
            result = python_operator("and", [result, python_operator(symbol, sides[at : at + 2], span)], span)
        result = require_small(result, span) if len(sides) > 2 else result
    elif kind == "sequence":
        result = tuple([value(context, item) for item in parts])
    elif kind == "mapping":
        kept = (
            (key, item) for key, item in parts if not (is_omitted(context, item) or _is_by_buffer(context, key, item))
        )
        result = {string(context, key): data(context, item) for key, item in kept}
    elif kind == "conditional":
        test, then, otherwise = (operand(context, each) for each in parts)
        is_python = all(isinstance(each, NUMBER) for each in (test, then, otherwise))
        result = (then if test else otherwise) if is_python else choose("if_then_else", test, then, otherwise, span)
    else:
        raise Diagnostic("unsupported" if kind == "member" else "syntax", f"a {kind} cannot stand here", span)
    context.depth -= 1
    return result


def _is_by_buffer(context: Context, key: Syntax, item: Syntax) -> bool:
    """Tell whether an entry is for a buffer, or holds such entries. Those that have a meaning are read elsewhere."""
    if item.kind == "mapping" and item.parts and all(_is_by_buffer(context, *each) for each in item.parts):
        return True
    return key.kind == "name" and not isinstance(value(context, key), str)


def is_omitted(context: Context, syntax: Syntax) -> bool:
    """Tell whether the syntax is a layout that TileLang's printer has left out, and take note if it is."""
    match syntax:
        case Syntax("index", _, (Syntax("index", _, (Syntax("name", _, "metadata"), [Syntax("literal", _, kind)])), _)):
            if kind in ("tl.Fragment", "tl.PartialFragment", "tl.Layout"):
                context.omitted.append(syntax.span)
                return True
    return False


def _unbound_name(context: Context, syntax: Syntax) -> object:
    name: str = syntax.parts
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    if name in context.type_vars:
        return context.new_size(name, INT64)
    head, _, attribute = name.partition(".")
    if isinstance(owner := context.names.get(head), Buffer):
        members = {"data": owner.storage, "shape": owner.shape, "dtype": owner.dtype.name, "strides": owner.strides}
        if attribute in (*members, "elem_offset"):
            return members.get(attribute, pointers.elem_offset(owner))
        raise Diagnostic("unsupported", f"a buffer's `.{attribute}` is not supported", syntax.span)
    if context.builtin(syntax):
        raise unknown_builtin(context.builtin(syntax), syntax, _SPECIAL)
    if (given := context.outside.definitions.take(name)) is not None:
        return given
    raise context.outside.refusal(name, syntax.span) or Diagnostic(
        "type", f"unknown name `{name}`", syntax.span, help=suggest(name, context.names)
    )


def expect(context: Context, syntax: Syntax, kind: type[_T], what: str) -> _T:
    found = value(context, syntax)
    if not isinstance(found, kind):
        raise Diagnostic("type", f"expected {what}", syntax.span)
    return found


def operand(context: Context, syntax: Syntax) -> Operand:
    found = value(context, syntax)
    if isinstance(found, (Var, int, Access, Call, Const, float)):
        return found
    if isinstance(found, Buffer) and syntax.kind == "name" and syntax.parts.endswith(".data"):
        return unlinked.operand(context, syntax)
    advice = f"`{found.name}` is a whole buffer: index it" if isinstance(found, Buffer) else ""
    raise Diagnostic("type", "expected a number or an expression", syntax.span, help=advice)


def expression(context: Context, syntax: Syntax) -> Expr:
    return typed(operand(context, syntax), syntax.span)


def string(context: Context, syntax: Syntax) -> str:
    return expect(context, syntax, str, "a string")


def integer(context: Context, syntax: Syntax) -> int:
    number = build.int_value(expression(context, syntax))
    if number is None:
        raise Diagnostic("unsupported", "this must be a constant integer", syntax.span)
    return number


def data(context: Context, syntax: Syntax) -> Value:
    """Read an attribute's value."""
    found: Value = value(context, syntax)
    parts = [found]
    for part in parts:
        if isinstance(part, tuple):
            parts += part
        elif not isinstance(part, str | int | float | Expr | Buffer | Reducer | TargetSpec | dict | None):
            raise Diagnostic("unsupported", "an attribute cannot hold this", syntax.span)
    return found


def attributes(context: Context, syntax: Syntax | None) -> Attrs:
    return expect(context, syntax, dict, "a dictionary") if syntax else {}


def _custom_type(context: Context, syntax: Syntax) -> str:
    """Return the name of a type that is spelled as `T.custom[tfloat32]`, and nothing for anything else."""
    is_custom = syntax.kind == "index" and context.builtin(syntax.parts[0]) == "custom"
    return f"custom[{syntax.parts[1][0].parts}]" if is_custom else ""


def dtype_named(context: Context, syntax: Syntax) -> DType:
    """Read a type, spelled "float32" or T.float32."""
    name = _custom_type(context, syntax) or context.builtin(syntax) or string(context, syntax)
    if dtype := find_dtype(name):
        return dtype
    if name in FRONT_END:
        raise unknown_builtin(name, syntax, ())
    if name.startswith(("float8", "float6", "float4", "tfloat", "custom[")) or "xvscalex" in name:
        raise Diagnostic("unsupported", f"the type {name} is not supported", syntax.span)
    raise Diagnostic("type", f"unknown type `{name}`", syntax.span, help=suggest(name, SCALARS))


def size(context: Context, syntax: Syntax) -> Expr:
    """Read a dimension. One in quotes, such as "n * 2", declares the names in it."""
    if syntax.kind != "literal" or not isinstance(syntax.parts, str):
        return expression(context, syntax)
    try:
        match parse(Source("", syntax.parts).text):
            case [Syntax("expression", _, inner)]:
                for name in (each for each in names_in(inner) if "." not in each):
                    if name not in context.names and name not in context.type_vars:
                        context.new_size(name, INT32)
                return expression(context, inner)
    except Diagnostic as error:
        raise Diagnostic(error.code, error.message, syntax.span) from None
    raise Diagnostic("syntax", "expected a size", syntax.span)


# Buffer accesses


def access(context: Context, syntax: Syntax, is_region: bool = False) -> Any:
    """Read `A[i, j]`. A slice is a vector's lanes, or in a region a range of elements."""
    base, subscripts = syntax.parts
    buffer = value(context, base)
    if type(buffer) is not Buffer:
        if isinstance(buffer, tuple) and (at := integer(context, subscripts[0])) in range(-len(buffer), len(buffer)):
            return buffer[at]
        raise Diagnostic("type", "this is not a buffer, so it cannot be indexed", base.span)
    if len(subscripts) == 1:
        subscripts = items(subscripts[0])
    if len(subscripts) != len(buffer.shape):
        message = f"`{buffer.name}` has {count(len(buffer.shape), 'dimension')}"
        raise Diagnostic("type", message, syntax.span, f"{count(len(subscripts), 'index', 'indices')} here")
    indices = [
        _slice(context, subscript, extent, is_region) if subscript.kind == "slice" else expression(context, subscript)
        for subscript, extent in zip(subscripts, buffer.shape, strict=True)
    ]
    return Access(buffer, tuple(indices), syntax.span)


def region(context: Context, syntax: Syntax) -> Access:
    found = access(context, syntax, is_region=True) if syntax.kind == "index" else None
    if not isinstance(found, Access):
        raise Diagnostic("type", "expected a part of a buffer, such as A[i, 0:4]", syntax.span)
    return found


def _slice(context: Context, syntax: Syntax, extent: Expr, is_region: bool) -> Expr:
    first, last, every = syntax.parts
    start, stop = unify(
        operand(context, first) if first else 0, operand(context, last) if last else extent, syntax.span
    )
    step = integer(context, every) if every else 1
    if is_region and step == 1:
        return checked(Call("slice", (start, stop), start.dtype), syntax.span)
    length = constant_difference(stop, start)
    if is_region or length is None or step < 1 or not 0 < length <= 64 * step:
        raise Diagnostic("unsupported", "a slice here must have a constant length, of 64 lanes at most", syntax.span)
    lanes = ceil_div(length, step)
    return start if lanes == 1 else checked(build.ramp(start, Const(step, INT32), lanes), syntax.span)


# Calls


def _call(context: Context, call: Syntax) -> object:
    name = context.builtin(call)
    if dtype := dtype_named(context, call.parts[0]) if _custom_type(context, call.parts[0]) else find_dtype(name):
        return _construct(context, call, dtype)
    if special := _SPECIAL.get(name):
        return special(context, call)
    match op := spelled_operator(name):
        case Derived() | Elementwise(unifies=False):
            return _as_given(context, call, op)
        case Elementwise():  # T.Add(x, 0) and its like are how TVM spells what `x + 0` would fold
            return operate(op.name, _operands(context, call, op.arity), call.span, fold=name in op.folding)
        case WarpOp():
            implied = op.implied(name)
            args = [typed(each, call.span) for each in _operands(context, call, op.arity - len(implied))]
            return checked(build.apply(op.name, *args, *implied), call.span)
        case Expanded():
            return unlinked.builtin(context, call, op)
        case Macro():
            given = _operands(context, call, op.arity)
            args = list(unify(given[0], given[1], call.span)) if op.unifies else [typed(e, call.span) for e in given]
            checked(build.apply(op.name, *args), call.span)
            return require_small(op.expand(*args), call.span)
    if context.hoist and (candidates := statement_ops(context, call)) and candidates[0].has_result:
        return context.hoist(call, candidates)
    if isinstance(op, Extern):
        return _extern(context, call)
    callee = call.parts[0]
    if callee.kind == "name" and callee.parts.endswith(".astype"):
        callee = Syntax(
            "member", callee.span, (Syntax("name", callee.span, callee.parts.removesuffix(".astype")), "astype")
        )
    if callee.kind == "member" and callee.parts[1] == "astype":
        dtype = dtype_named(context, arguments(call, "dtype", 1)["dtype"])
        return checked(build.cast(expression(context, callee.parts[0]), dtype), call.span)
    if callee.parts == "float" and [each.parts for each in call.parts[1]] in (["inf"], ["-inf"], ["nan"]):
        return float(call.parts[1][0].parts)
    if callee.kind == "name" and callee.parts in ("float", "min", "max", "abs"):
        raise Diagnostic(
            "type", f"unknown name `{callee.parts}`", callee.span, help=suggest(f"T.{callee.parts}", _PYTHONIC)
        )
    if owner := pointers.access_ptr_owner(context, call):
        return pointers.as_builtin(context, owner, call)
    if callee.kind == "name" and (result := context.result_of(callee.parts)):
        return unlinked.function(context, call, result)
    if name and unknown_builtin(name, callee, _SPECIAL).code == "unsupported" and name not in FRONT_END:
        return unlinked.builtin(context, call)
    value(context, callee)
    raise Diagnostic("type", "this cannot be called", callee.span)


def _operands(context: Context, call: Syntax, arity: int) -> list[Operand]:
    given = positional(call)
    if len(given) != arity:
        raise Diagnostic(
            "type", f"`{call.parts[0].parts}` takes {count(arity, 'operand')}, not {len(given)}", call.span
        )
    return [operand(context, each) for each in given]


def _as_given(context: Context, call: Syntax, op: Derived | Elementwise) -> Expr:
    """Read a call whose operands keep their own types."""
    given, dtype = positional(call), None
    if given and given[0].kind == "literal" and isinstance(given[0].parts, str):
        dtype = dtype_named(context, given.pop(0))
    args = [expression(context, each) for each in given]
    if isinstance(op, Derived) and 0 < (missing := op.arity - len(args)) <= len(op.optional):
        args += op.optional[-missing:]
    if len(args) != op.arity:
        raise Diagnostic("type", misuse(op.name, tuple(args), INT32), call.span)
    made = checked(build.apply(op.name, *args), call.span)
    return (
        checked(Call(op.name, tuple(args), dtype), call.span)
        if dtype and args
        else build.cast(made, dtype or made.dtype)
    )


def _construct(context: Context, call: Syntax, dtype: DType) -> Expr:
    syntax = arguments(call, "value", 1)["value"]
    if syntax.kind == "literal" and syntax.parts in ("inf", "-inf", "nan", "-nan") and dtype.is_float:
        return build.const(float(syntax.parts.replace("-nan", "nan")), dtype)
    number = operand(context, syntax)
    if isinstance(number, NUMBER):
        return literal(number, dtype, call.span)
    return checked(build.cast(number, dtype), call.span)


def _conversion(context: Context, call: Syntax) -> Expr:
    """T.Cast, T.cast and T.reinterpret, which over the years have taken the type first, last and by name."""
    given: list[Syntax] = call.parts[1]
    first = given[0] if given else call
    if first.kind == "member" and first.parts[1] == "ty":  # to a pointer
        return unlinked.builtin(context, call)
    is_type = first.kind == "name" and find_dtype(context.builtin(first))
    type_first = is_type or (first.kind in ("literal", "name") and isinstance(value(context, first), str))
    bound = arguments(call, f"{'dtype value' if type_first else 'value dtype'} annotations", 2)
    if "annotations" in bound and attributes(context, bound["annotations"]) not in ({}, {"round": "rn"}):
        raise Diagnostic("unsupported", "a cast that chooses its rounding is not supported", bound["annotations"].span)
    dtype, inner = dtype_named(context, bound["dtype"]), expression(context, bound["value"])
    name = context.builtin(call)
    if name == "cast" or (inner.dtype.lanes == 1 < dtype.lanes and name == "Cast"):
        return checked(build.cast(inner, dtype), call.span)
    return checked(Call(name.lower(), (inner,), dtype), call.span)


def _choice(context: Context, call: Syntax) -> Expr:
    test, then, otherwise = _operands(context, call, 3)
    return choose(context.builtin(call).lower(), test, then, otherwise, call.span)


def _limit(context: Context, call: Syntax) -> Expr:
    dtype, name = dtype_named(context, arguments(call, "dtype", 1)["dtype"]), context.builtin(call)
    if name == "infinity" and dtype.is_minifloat and dtype.lanes == 1 and dtype.format.specials == "ieee":
        return Call("reinterpret", (Const(dtype.format.highest_code + 1, UINT8),), dtype)  # a constant would saturate
    return literal({"min_value": dtype.lowest, "max_value": dtype.highest}.get(name, math.inf), dtype, call.span)


def _absolute(context: Context, call: Syntax) -> Expr:
    return require_small(build.absolute(typed(_operands(context, call, 1)[0], call.span)), call.span)


def _connective(context: Context, call: Syntax) -> Expr:
    op = "and" if context.builtin(call) == "all" else "or"
    if len(call.parts[1]) > MAX_DEPTH:
        raise too_deep(call.span)
    first, *rest = _operands(context, call, max(1, len(call.parts[1])))
    result = typed(first, call.span)
    for test in rest:
        result = operate(op, [result, test], call.span)
    return require_small(result, call.span)


def _lanes(context: Context, syntax: Syntax) -> int:
    lanes = integer(context, syntax)
    if not 2 <= lanes <= 64:
        raise Diagnostic("limit", "a vector has from 2 to 64 lanes", syntax.span)
    return lanes


def _ramp(context: Context, call: Syntax) -> Expr:
    bound = arguments(call, "base stride lanes", 3)
    base, stride = unify(operand(context, bound["base"]), operand(context, bound["stride"]), call.span)
    return checked(build.ramp(base, stride, _lanes(context, bound["lanes"])), call.span)


def _broadcast(context: Context, call: Syntax) -> Expr:
    bound = arguments(call, "value lanes", 2)
    return checked(build.broadcast(expression(context, bound["value"]), _lanes(context, bound["lanes"])), call.span)


def _pick(context: Context, call: Syntax) -> Expr:
    bound = arguments(call, "vectors indices", 2)
    values = tuple(expression(context, each) for each in items(bound["vectors"]))
    lanes = [integer(context, each) for each in items(bound["indices"])]
    if not values or not 0 < len(lanes) <= 64:
        raise Diagnostic("type", "`T.Shuffle` needs some vectors, and from 1 to 64 lanes of them", call.span)
    return checked(build.pick(values, lanes), call.span)


def _extern(context: Context, call: Syntax) -> Expr:
    given = positional(call)
    given[:0] = [each.parts[1] for each in call.parts[1] if each.kind == "keyword"]
    if len(given) < 2:
        raise Diagnostic("type", "an external call needs a type and a function's name", call.span)
    if given[0].parts in ("", "void") or given[0].kind == "member" or given[1].kind == "call":
        return unlinked.builtin(context, call)
    dtype, name = dtype_named(context, given[0]), string(context, given[1])
    args = unlinked.operands(context, given[2:])
    context.is_linked &= not (name.startswith("tl::") or context.result_of(name))
    if not context.result_of(name) and (known := library_call(context.builtin(call), name, args, dtype)):
        return known
    return checked(
        Call(
            name if isinstance(spelled_operator(name), WarpReduction) else f"{context.builtin(call)}:{name}",
            args,
            dtype,
        ),
        call.span,
    )


def _reducer(context: Context, call: Syntax) -> Reducer:
    bound = arguments(call, "combiner identity", 2)
    combiner, identity = bound["combiner"], tuple(expression(context, each) for each in items(bound["identity"]))
    fields = len(identity)
    if combiner.kind != "lambda" or len(combiner.parts[0]) != 2 * fields:
        raise Diagnostic("type", f"expected a lambda of {2 * fields} parameters, two for each identity", combiner.span)
    names, result = combiner.parts
    variables = tuple(Var(plain_name(name), start.dtype) for name, start in zip(names, identity * 2, strict=True))
    with context.scope(call.span):
        for name, variable in zip(names, variables, strict=True):
            context.define(name, variable)
        combined = tuple(expression(context, each) for each in items(result))
    _require_reducer_types(combined, identity, result.span)
    if any(not expr.uses <= set(variables) for expr in (*combined, *identity)):
        raise Diagnostic("unsupported", "a reducer may use only its own parameters and constants", call.span)
    return Reducer(variables[:fields], variables[fields:], combined, identity)


def _require_reducer_types(combined: tuple[Expr, ...], identity: tuple[Expr, ...], span: Span) -> None:
    got, wanted = (", ".join(expr.dtype.name for expr in exprs) for exprs in (combined, identity))
    if got != wanted:
        raise Diagnostic("type", f"the combiner gives {got}, but the identity is {wanted}", span)


def _target(context: Context, call: Syntax) -> TargetSpec:
    bound = arguments(call, "target_config host", 1)
    return TargetSpec(*(data(context, bound[name]) for name in ("target_config", "host") if name in bound))


_PYTHONIC: Final = ("T.float32", "T.min", "T.max", "T.abs")
_SPECIAL: Final[dict[str, Callable[[Context, Syntax], object]]] = {
    **dict.fromkeys(("Cast", "cast", "reinterpret"), _conversion),
    **dict.fromkeys(("Select", "if_then_else"), _choice),
    **dict.fromkeys(("min_value", "max_value", "infinity"), _limit),
    **dict.fromkeys(("all", "any"), _connective),
    **dict.fromkeys(("Ramp", "ramp"), _ramp),
    **dict.fromkeys(("Broadcast", "broadcast"), _broadcast),
    "abs": _absolute,
    "Let": lambda context, call: unlinked.let(context, call),
    "Shuffle": _pick,
    "comm_reducer": _reducer,
    "target": _target,
    "tvm_tuple": lambda context, call: tuple(data(context, each) for each in positional(call)),
}
