"""Reads the many ways to declare a buffer."""

from dataclasses import field
from itertools import compress
from typing import Final

from irtool.diagnostics import Diagnostic, count
from irtool.ir import build
from irtool.ir.addressing import flat_index, is_slice, region_extents, region_origin, strides_of
from irtool.ir.nodes import FRAGMENT, Access, Alloc, Buffer, Const, Expr, Fragment, Match, Value, Var, View, node
from irtool.ir.traverse import reads_memory, replace, substitute
from irtool.ir.types import FLOAT32, HANDLE, INT32, DType
from irtool.syntax import expressions as read
from irtool.syntax.context import Context, arguments, items, plain_name
from irtool.syntax.limits import require_rank
from irtool.syntax.pointers import elem_offset
from irtool.syntax.tree import Syntax
from irtool.target.devices import MAX_THREADS

_LAYOUT = "shape dtype data strides elem_offset scope align offset_factor buffer_type axis_separators layout"
ALLOCATORS: Final = ("alloc_buffer", "sblock_alloc_buffer", "alloc_local", "alloc_shared", "allocate")


@node
class Pointer:
    """What TileLang declares so that a block's attributes can name a buffer before its allocation."""

    annotations: dict[str, Value] = field(default_factory=dict)


def declared_buffer(
    context: Context, name: str, bound: dict[str, Syntax], base: Buffer | None = None, dtype: DType = FLOAT32
) -> Buffer:
    def sizes(key: str) -> tuple[Expr, ...]:
        if key in bound and bound[key].kind == "name" and bound[key].parts.endswith(".shape"):
            return read.expect(context, bound[key], tuple, "a shape")
        return tuple([read.size(context, each) for each in items(bound[key])]) if key in bound else ()

    shape = require_rank(sizes("shape"), bound["shape"].span) if "shape" in bound else ()
    if any((build.int_value(size) or 0) < 0 for size in shape):
        raise Diagnostic("type", "a size cannot be negative", bound["shape"].span)
    if "dtype" in bound:
        dtype = read.dtype_named(context, bound["dtype"])
        if dtype.kind == "handle":
            raise Diagnostic("unsupported", "a buffer of handles is not supported", bound["dtype"].span)
    scope = (read.string(context, bound["scope"]) if "scope" in bound else "") or "global"
    hint_names = ("align", "offset_factor", "buffer_type", "axis_separators", "layout")
    hints: dict[str, Value] = {key: read.data(context, bound[key]) for key in hint_names if key in bound}
    offset = read.size(context, bound["elem_offset"]) if "elem_offset" in bound else None
    return Buffer(name, dtype, shape, scope, base, sizes("strides"), offset, hints)


def parameter(context: Context, name: str, annotation: Syntax) -> Buffer:
    """Read `T.Buffer(...)`, or the older `T.Buffer[...]`."""
    bound = arguments(annotation, _LAYOUT, 1)
    _refuse_data(bound)
    return _with_offset(context, declared_buffer(context, name, bound))


def _with_offset(context: Context, param: Buffer) -> Buffer:
    """With an `offset_factor`, a parameter's offset is symbolic. It is taken as 0 unless the function asks for it."""
    if param.offset or not param.hints.get("offset_factor") or not context.mentions(f"{param.name}.elem_offset"):
        return param
    context.sizes.append(offset := Var(f"{param.name}_elem_offset", elem_offset(param).dtype))
    return replace(param, offset=offset)


def allocation(context: Context, name: str, call: Syntax, of_block: bool) -> Alloc:
    builtin = context.builtin(call)
    parameters = "shape dtype scope condition annotations" if builtin == "allocate" else f"{_LAYOUT} annotations"
    bound = arguments(call, parameters, 1)
    if not (pointer := _early_pointer(context, bound)):
        _refuse_data(bound)
    layout = bound.pop("layout") if "layout" in bound and _is_fragment(context, bound["layout"]) else None
    if "condition" in bound and build.int_value(read.expression(context, bound["condition"])) != 1:
        raise Diagnostic("unsupported", "a conditional allocation is not supported", bound["condition"].span)
    buffer = declared_buffer(context, name, bound)
    if builtin in ("alloc_local", "alloc_shared") and "scope" not in bound:
        buffer = replace(buffer, scope=builtin.removeprefix("alloc_"))
    annotations = {**read.attributes(context, bound.get("annotations")), **(pointer.annotations if pointer else {})}
    return Alloc(buffer, call.span, annotations, of_block, layout and _fragment(context, layout, buffer))


def _early_pointer(context: Context, bound: dict[str, Syntax]) -> Pointer | None:
    found = context.names.get(bound["data"].parts) if "data" in bound and bound["data"].kind == "name" else None
    return found if isinstance(found, Pointer) else None


def _refuse_data(bound: dict[str, Syntax]) -> None:
    if "data" in bound:
        raise Diagnostic("unsupported", "`data=` is supported only in T.decl_buffer", bound["data"].span)


def declaration(context: Context, name: str, call: Syntax) -> Alloc | View:
    """Read `T.decl_buffer` or `T.Buffer`: a view, or with no `data` an allocation."""
    bound = arguments(call, _LAYOUT, 1)
    if "data" not in bound:
        return Alloc(declared_buffer(context, name, bound), call.span)
    owner = read.value(context, bound["data"])
    is_for_an_index = context.builtin(call) == "Buffer" and _is_one_more(bound["shape"]) and bound.pop("shape")
    buffer = declared_buffer(context, name, bound, owner.storage if isinstance(owner, Buffer) else None)
    if is_for_an_index or (len(buffer.shape) == 1 and reads_memory(buffer.shape[0])):
        buffer = replace(buffer, shape=(any_length(context),))
    if isinstance(owner, Buffer):
        return View(buffer, call.span)
    if not isinstance(owner, Expr) or owner.dtype is not HANDLE:
        raise Diagnostic("type", "expected a buffer's memory, such as A.data", bound["data"].span)
    context.is_linked = False
    return View(buffer, call.span, owner)


def _is_one_more(shape: Syntax) -> bool:
    """TileLang makes a view just long enough for an element whose address it takes, and may print it too early."""
    (kind, _, parts), *others = items(shape) or [shape]
    if others or kind != "operator" or parts[0] != "+":
        return False
    last = parts[1][-1]
    terms = last.parts[1] if last.kind == "call" else [last]  # as in T.int64(1)
    return [(each.kind, each.parts) for each in terms] == [("literal", 1)]


def any_length(context: Context) -> Var:
    """Return a length for a view that linking lets reach over all of its memory."""
    context.sizes.append(Var("length", INT32))
    context.is_linked = False
    return context.sizes[-1]


def reshaped(context: Context, name: str, base: Buffer, call: Syntax) -> View:
    """Read `A.view(...)`."""
    given = [item for argument in call.parts[1] for item in items(argument)]
    if base.strides or any(item.kind == "keyword" for item in given):
        raise Diagnostic("unsupported", "`.view` can only reshape a dense buffer", call.span, help="use T.decl_buffer")
    if len(given) == 1 and given[0].kind == "literal" and isinstance(given[0].parts, str):
        return View(_retyped(name, base, read.dtype_named(context, given[0])), call.span)
    shape = [read.expression(context, item) for item in given]
    for at, size in enumerate(shape):
        if build.int_value(size) == -1:
            shape[at] = build.binary("//", build.product(base.shape), build.product(shape[:at] + shape[at + 1 :]))
    offset = base.offset
    if offset is None and base.shape and shape and base.shape[0].dtype is not shape[0].dtype:
        offset = Const(0, base.shape[0].dtype)  # TVM types a missing offset after the first size
    sizes = require_rank(tuple(shape), call.span)
    return View(Buffer(name, base.dtype, sizes, base.scope, base.storage, (), offset, base.hints), call.span)


def _retyped(name: str, base: Buffer, dtype: DType) -> Buffer:
    """The last dimension holds the same bits. As in TVM, the lanes of a type do not count."""

    def scaled(count: Expr) -> Expr:
        least = min(dtype.bits, base.dtype.bits)
        return build.binary("//", build.mul(count, base.dtype.bits // least), dtype.bits // least)

    *outer, last = base.shape or (build.ONE,)
    shape, offset = (*outer, scaled(last)), base.offset and scaled(base.offset)
    return Buffer(name, dtype, shape, base.scope, base.storage, (), offset, base.hints)


def sliced(context: Context, name: str, syntax: Syntax) -> View:
    """Read `name = A[0:4, i]`, a view of a region."""
    region = read.region(context, syntax)
    base, kept = region.buffer, [is_slice(index) for index in region.indices]
    shape, strides = tuple(compress(region_extents(region), kept)), tuple(compress(strides_of(base), kept))
    offset = flat_index(Access(base, region_origin(region)))
    is_dense = len(strides) == 1 and build.int_value(strides[0]) == 1
    layout = (() if is_dense else strides, None if build.int_value(offset) == 0 else offset)
    return View(Buffer(name, base.dtype, shape, base.scope, base.storage, *layout), syntax.span)


def match(context: Context, name: str, call: Syntax) -> Match | tuple[Var, Buffer]:
    """Read `T.match_buffer`, of a handle parameter or of a region."""
    bound = arguments(call, f"param {_LAYOUT}", 1)
    is_named_early = _early_pointer(context, bound) and bound["param"].kind != "index"
    if not is_named_early:
        _refuse_data(bound)
    if bound["param"].kind != "index":
        handle = read.expect(context, bound["param"], Var, "a T.handle parameter that has no buffer yet")
        param = _with_offset(context, declared_buffer(context, name, arguments(call, f"param {_LAYOUT}", 2)))
        if is_named_early:
            context.define(bound["data"], param)
        return handle, param
    region = read.region(context, bound["param"])
    binds = _bind(context, bound, region)
    buffer = declared_buffer(context, name, bound, region.buffer, region.buffer.dtype)
    buffer = buffer if "shape" in bound else replace(buffer, shape=region_extents(region))
    if buffer.hints.get("offset_factor") and not buffer.offset:
        binds.append(Var("elem_offset", elem_offset(buffer).dtype))
        buffer = replace(buffer, offset=binds[-1])
    return Match(buffer, region, call.span, tuple(binds))


def _bind(context: Context, bound: dict[str, Syntax], region: Access) -> list[Var]:
    """Define the sizes, strides and offset of a match that are lone names with no value yet."""
    sizes = (
        [read.expression(context, each) for each in items(bound["shape"])[:1] if not _lone_name(each)]
        if "shape" in bound
        else []
    )
    layouts = [
        size for each in (region.buffer, *context.names.values()) if isinstance(each, Buffer) for size in each.layout
    ]
    given, binds = region.uses.union(*(size.uses for size in layouts)), []
    for syntax in (each for key in ("shape", "strides", "elem_offset") if key in bound for each in items(bound[key])):
        known = context.names.get(name := _lone_name(syntax))
        if known is None and syntax.kind == "literal" and name and name not in context.type_vars:
            binds.append(Var(name, sizes[0].dtype if sizes else INT32))
        elif isinstance(known, Var) and (
            known in context.matched_sizes or (known in context.sizes and known not in given)
        ):
            context.matched_sizes.add(known)
            binds.append(Var(name, known.dtype))
        else:
            continue
        context.define(syntax._replace(kind="name"), binds[-1])
    return binds


def _lone_name(syntax: Syntax) -> str:
    is_name = syntax.kind in ("name", "literal") and isinstance(syntax.parts, str) and syntax.parts.isidentifier()
    return str(syntax.parts) if is_name else ""


def _is_fragment(context: Context, syntax: Syntax) -> bool:
    return syntax.kind == "call" and context.builtin(syntax) == "Fragment"


def _fragment(context: Context, call: Syntax, buffer: Buffer) -> Fragment:
    """Read `T.Fragment(lambda i, j, r: (thread, slot), replicate=R)`."""
    given = arguments(call, "place replicate", 1)
    replicas = read.integer(context, given["replicate"]) if "replicate" in given else 1
    if buffer.scope != FRAGMENT or not 0 < replicas <= MAX_THREADS:
        message = f'a `T.Fragment` needs the scope "{FRAGMENT}", and from 1 to {MAX_THREADS:,} copies'
        raise Diagnostic("type", message, call.span)
    place, rank = given["place"], len(buffer.shape)
    names, result = place.parts if place.kind == "lambda" else ((), place)
    if len(names) != rank + ("replicate" in given) or len(items(result)) != 2:
        wanted = count(rank, "index", "indices") + " and the copy's number" * ("replicate" in given)
        raise Diagnostic("type", f"expected a lambda from {wanted} to (thread, slot)", place.span)
    variables = [Var(plain_name(name), INT32) for name in names]
    with context.scope(call.span):
        for name, variable in zip(names, variables, strict=True):
            context.define(name, variable)
        thread, slot = (read.expression(context, each) for each in items(result))
    if not all(expr.uses <= set(variables) and expr.dtype is INT32 for expr in (thread, slot)):
        raise Diagnostic("type", "a thread and a slot are int32s, computed from the lambda's parameters", result.span)
    replica = variables[rank] if replicas > 1 else Var("r", INT32)
    only = dict.fromkeys(variables[rank:], build.ZERO) if replicas == 1 else {}
    return Fragment(tuple(variables[:rank]), replica, replicas, substitute(thread, only), substitute(slot, only))
