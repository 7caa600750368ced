"""Reads calls of a module's functions, and the builtins that have no record, with operands of any form."""

from typing import Final

from irtool.diagnostics import Diagnostic
from irtool.ir.nodes import Buffer, Call, Expr, Var
from irtool.ir.operation import Operator
from irtool.ir.types import BOOL, HANDLE, INT32, UINT32, DType, find_dtype
from irtool.ops.unlinked import HOLE, RETURN, named
from irtool.syntax import expressions as read
from irtool.syntax.coercion import NUMBER, typed
from irtool.syntax.context import Context, arguments
from irtool.syntax.spelling import quote
from irtool.syntax.tree import Syntax

_GIVE_POINTERS: Final = (
    *(
        "address_of",
        "access_ptr",
        "tvm_access_ptr",
        "handle_add_byte_offset",
        "ptr_byte_offset",
        "TVMBackendAllocWorkspace",
    ),
    *("tvm_stack_alloca", "tvm_stack_make_array", "tvm_stack_make_shape", "lookup_param", "anylist_getitem"),
)
_WORDS: Final = {f"{load}{32 * lanes}": UINT32.with_lanes(lanes) for load in ("ldg", "lds") for lanes in (1, 2, 4, 8)}
_RESULTS: Final = {"isnullptr": BOOL, "ignore_loop_partition": BOOL, **dict.fromkeys(_GIVE_POINTERS, HANDLE), **_WORDS}
_PAIRWISE: Final = ("max2", "min2", "add2", "sub2", "mul2")
_ALIASES: Final = {"ret": RETURN, "Return": RETURN, "thread_return": RETURN}


def made(context: Context, op: str, args: tuple[Expr, ...], dtype: DType = HANDLE) -> Call:
    context.is_linked = False
    return Call(op, args, dtype)


def builtin(context: Context, call: Syntax, record: Operator | None = None) -> Call:
    """Without a record, its type is the one among its operands, if it is told one, and otherwise taken to be int32."""
    name, given = context.builtin(call), call.parts[1]
    if record:
        return made(context, f"builtin:{name}", args := operands(context, given), record.result_type(args))
    by_keyword = [each.parts[1] for each in given if each.kind == "keyword" and each.parts[0] in ("dtype", "ret_ty")]
    told = (dtype for each in (*by_keyword, *given[:1], *given[-1:]) if (dtype := _type_in(context, each)))
    args = operands(context, given)
    if not (dtype := _RESULTS.get(name) or (args[0].dtype if name in _PAIRWISE and args else next(told, None))):
        context.untyped.append(Diagnostic("unsupported", f"`{call.parts[0].parts}` is not supported", call.span))
    return made(context, _ALIASES.get(name, f"builtin:{name}"), args, dtype or INT32)


def function(context: Context, call: Syntax, result: DType) -> Call:
    return made(context, f"function:{call.parts[0].parts}", operands(context, call.parts[1]), result)


def let(context: Context, call: Syntax) -> Call:
    """Read `T.Let(body, where={x: value})`. TVM declares `x` as it does a symbolic size."""
    bound = arguments(call, "expr where", 2)
    if bound["where"].kind != "mapping" or len(bound["where"].parts) != 1:
        raise Diagnostic("type", "expected one variable and its value, as in {x: a + b}", bound["where"].span)
    ((name, syntax),) = bound["where"].parts
    value = read.expression(context, syntax)
    if name.kind == "name" and "." not in name.parts and name.parts not in context.names:
        context.new_size(name.parts, value.dtype)  # for a loop's bound, TVM declares it inside that loop
    var = read.expect(context, name, Var, "a variable")
    if var.dtype is not value.dtype:
        raise Diagnostic("type", f"`{var.name}` takes {var.dtype} here, not {value.dtype}", syntax.span)
    body = read.expression(context, bound["expr"])
    return made(context, "let", (var, value, body), body.dtype)


def metadata(context: Context, syntax: Syntax) -> Call | None:
    """Read `metadata["kind"][0]`, which stands for something that the printer has left out."""
    match syntax.parts:
        case (Syntax("index", _, (Syntax("name", _, "metadata"), [Syntax("literal", _, str(kind))])), [number]):
            return made(context, f"verbatim:metadata[{quote(kind)}][{read.integer(context, number)}]", ())
    return None


def pointer_type(context: Context, syntax: Syntax) -> str:
    """Return the text of `T.handle("float32", "global")` or of `T.handle()`, and nothing for anything else."""
    if syntax.kind != "call" or context.builtin(syntax) != "handle":
        return ""
    if any(each.kind != "literal" or not isinstance(each.parts, str) for each in syntax.parts[1]):
        return ""
    return f"T.handle({', '.join(quote(each.parts) for each in syntax.parts[1])})"


def _type_in(context: Context, syntax: Syntax) -> DType | None:
    if syntax.kind == "member" and syntax.parts[1] == "ty":
        return HANDLE if pointer_type(context, syntax.parts[0]) else None
    return find_dtype(syntax.parts) if syntax.kind == "literal" and isinstance(syntax.parts, str) else None


def operands(context: Context, given: list[Syntax]) -> tuple[Expr, ...]:
    with context.scope(given[0].span if given else (0, 0)):
        return tuple(operand(context, each) for each in given)


def operand(context: Context, syntax: Syntax) -> Expr:
    kind, span, parts = syntax
    if kind == "keyword":
        return made(context, f"verbatim:{parts[0]}={HOLE}", (operand(context, parts[1]),))
    if kind == "sequence":
        return made(context, f"verbatim:[{', '.join(HOLE * len(parts))}]", operands(context, parts))
    if kind == "call" and context.builtin(syntax) == "region":  # of a tile operation that has no record
        return made(context, "builtin:region", operands(context, parts[1]))
    if kind == "member" and _type_in(context, syntax):
        return made(context, f"verbatim:{pointer_type(context, parts[0])}.ty", ())
    if kind == "name" and (parts == "None" or (parts not in context.names and context.result_of(parts))):
        return made(context, f"verbatim:{parts}", ())
    match found := read.value(context, syntax):
        case str():
            return made(context, f"string:{found}", ())
        case Buffer():
            context.is_linked = False
            return named(found, ".data" * (kind != "name" or "." in parts or parts != found.name))
    if not isinstance(found, (Expr, *NUMBER)):
        raise Diagnostic("unsupported", "this cannot be an operand", span)
    return typed(found, span)
