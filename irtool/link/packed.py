"""Recovers a function's parameters from TVM's packed calling convention, and builds the arguments of a call with them.

Such a function unpacks an array of tagged values, and asserts what it expects of each tensor. What it asserts gives
the types and shapes, and what it reads from a shape without asserting it is a symbolic size.
"""

from collections.abc import Iterator
from typing import Final, NamedTuple, TypeAlias

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.addressing import strides_of
from irtool.ir.nodes import Access, Assert, Buffer, Call, Const, Evaluate, Expr, Function, If, Let, Var, View
from irtool.ir.traverse import Substitution, subexpressions, substitute, walk
from irtool.ir.types import HANDLE, INT32, INT64, UINT64, DType, find_dtype
from irtool.link.pointers import NULL, Address, Known, Struct

# TVM's numbers for the fields of a DLTensor, of a tagged value, and for an element of a shape or of strides
DATA, SHAPE, STRIDES, RANK, CODE, BITS, LANES, BYTE_OFFSET, DEVICE, DEVICE_TYPE = range(1, 11)
TAG, VALUE, ELEMENT = 13, 15, 17
_INT_TAG, _BOOL_TAG, _FLOAT_TAG, _TENSOR_TAG = 1, 2, 3, 7
ERRORS: Final = "__tvm_error_"
"""Starts the names of the functions that some releases call in the place of an assertion's failure."""
_CUDA: Final = 2
_KINDS: Final = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}
_FLOAT8: Final = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_NARROW: Final = (*(f"float8_{each}" for each in _FLOAT8), "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn")
_NAMED: Final = dict(enumerate(("bool", *_NARROW), 6))

_Path: TypeAlias = tuple[tuple[int, int], ...]
"""The keys that lead from the array of arguments to a field."""


class Unpacked(NamedTuple):
    params: list[Var | Buffer]
    sizes: list[Var]
    handles: dict[Var, Known]
    """What the function's own parameters hold."""


def is_packed(function: Function) -> bool:
    convention = function.attrs.get("calling_conv")
    return (convention.value if isinstance(convention, Const) else convention) == 1 and len(function.params) == 4


def field_key(index: Expr, field: Expr) -> tuple[int, int] | None:
    """Before a tagged value got a field of padding, its value had that one's number."""
    at, kind = build.int_value(index), build.int_value(field)
    return None if at is None or kind is None else (at, VALUE if kind == VALUE - 1 else kind)


def numbered_type(code: int | None, bits: int | None, lanes: int | None = 1) -> DType | None:
    """Return the type that DLPack gives these numbers."""
    scalar = "bool" if bits == 1 else _NAMED.get(code or 0) or f"{_KINDS.get(code or 0)}{bits}"
    return find_dtype(scalar + f"x{lanes}" * (lanes != 1))


def unpacked(function: Function) -> Unpacked:
    return _Signature(function).call()


class _Signature:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.paths: dict[object, _Path] = {function.params[1]: ()}
        self.facts: dict[_Path, Expr] = {}
        self.lets: Substitution = {}
        """The value of each let, in terms of the sizes."""
        self.sizes: list[Var] = []
        self.scalars: dict[int, Var] = {}
        self.declared: dict[int, Buffer] = {}
        self.names: dict[int, str] = {}
        for stmt in walk(function.body):
            match stmt:
                case Let(var, value):
                    self._let(var, value)
                case Assert(condition):
                    self._assertion(condition)
                case If(condition, (Evaluate(Call(_, (Call(callee), *_))), *_)) if callee.startswith(
                    f"string:{ERRORS}"
                ):
                    for test in subexpressions(condition):
                        if isinstance(test, Call) and test.op in ("not", "!="):
                            self._assertion(build.negate(test))
                case View(buffer, _, pointer) if pointer and (path := next(self._fields(pointer), None)):
                    self.paths[buffer] = path
                    if path[-1] == (0, DATA):
                        self.declared.setdefault(path[0][0], buffer)

    def _path(self, expr: Expr) -> _Path | None:
        match expr:
            case Call("cast", (inner,)):
                return self._path(inner)
            case Call("if_then_else" | "select", (_, *sides)) if any(type(each) is Const for each in sides):
                return next(filter(None, map(self._path, sides)), None)
            case Call("builtin:tvm_struct_get", (struct, index, field, *_)):
                start, key = self._path(struct), field_key(index, field)
            case Access(buffer, (index,)):
                start, key = self.paths.get(buffer), field_key(index, build.const(ELEMENT, INT32))
            case _:
                return self.paths.get(expr)
        return None if start is None or key is None else (*start, key)

    def _fields(self, expr: Expr) -> Iterator[_Path]:
        return (path for each in subexpressions(expr) if (path := self._path(each)) and path[-1][1] != TAG)

    def _let(self, var: Var, value: Expr) -> None:
        path = next(self._fields(value), None)
        if path and var.dtype is HANDLE:
            self.paths[var] = path
            self.names.setdefault(path[0][0], var.name.removesuffix("_handle"))
        elif path and len(path) == 1 and path[0][0] not in (*self.scalars, *self.names):
            self.lets[var] = self.scalars[path[0][0]] = Var(var.name, var.dtype)
        elif path and path == self._path(value) and path[1:2] == ((0, SHAPE),) and path not in self.facts:
            self.lets[var] = self.facts[path] = self._size(var.name, var.dtype)
        elif not path:
            self.lets[var] = substitute(value, self.lets)

    def _size(self, name: str, dtype: DType) -> Var:
        self.sizes.append(Var(name, dtype))
        return self.sizes[-1]

    def _known(self, expr: Expr) -> Expr | None:
        """Return an expression in terms of the sizes and the scalar parameters, if those give it."""
        value = substitute(expr, self.lets)
        return value if value.uses <= {*self.sizes, *self.scalars.values()} else None

    def _assertion(self, condition: Expr) -> None:
        for clause in build.clauses(condition):
            if (
                isinstance(clause, Call) and clause.op == "or" and isinstance(clause.args[0], (Const, Var))
            ):  # if it is null
                self._assertion(clause.args[1])
            elif isinstance(clause, Call) and clause.op == "==":
                for field, other in (clause.args, clause.args[::-1]):
                    if (path := self._path(field)) and (value := self._known(other)):
                        self.facts.setdefault(path, value)

    def _constant(self, at: int, field: int) -> int | None:
        return build.int_value(self.facts.get(((at, VALUE), (0, field))))

    def _tensor(self, at: int) -> Buffer:
        rank, code, bits, lanes = (self._constant(at, field) for field in (RANK, CODE, BITS, LANES))
        declared = self.declared.get(at)
        name = declared.name if declared else self.names.get(at, f"arg{at}")
        dtype = declared.dtype if declared and code is None else numbered_type(code, bits, lanes)
        if rank is None or dtype is None:
            message = f"the argument `{name}` is not a tensor of a known rank and type"
            raise Diagnostic("unsupported", message, self.function.span)
        paths = (((at, VALUE), (0, SHAPE), (axis, ELEMENT)) for axis in range(rank))
        shape = tuple(self.facts.get(path) or self._size(f"{name}_shape{path[-1][0]}", INT64) for path in paths)
        strides = [self._known(each) for each in declared.strides] if declared and len(declared.shape) == rank else []
        offset = self._known(declared.offset) if declared and declared.offset else None
        return Buffer(name, dtype, shape, strides=tuple(filter(None, strides)) * all(strides), offset=offset)

    def _descriptor(self, at: int, tensor: Buffer) -> Struct:
        def array(values: tuple[Expr, ...]) -> Struct:
            return Struct(((axis, ELEMENT), build.cast(each, INT64)) for axis, each in enumerate(values))

        numbers = {field: self._constant(at, field) for field in (RANK, CODE, BITS, LANES)}
        numbers |= {DEVICE: 0, DEVICE_TYPE: self._constant(at, DEVICE_TYPE) or _CUDA}
        fields: dict[int, Known] = {key: build.const(each, INT32) for key, each in numbers.items() if each is not None}
        offset = build.cast(build.mul(tensor.offset or build.ZERO, tensor.dtype.bytes), UINT64)
        fields |= {DATA: Address(tensor), SHAPE: array(tensor.shape), STRIDES: array(strides_of(tensor))}
        return Struct(((0, field), value) for field, value in (fields | {BYTE_OFFSET: offset}).items())

    def call(self) -> Unpacked:
        params: list[Var | Buffer] = []
        arguments = Struct()
        for at in range(1 + max((*self.scalars, *self.names), default=-1)):
            if scalar := self.scalars.get(at):
                tag = _FLOAT_TAG if scalar.dtype.is_float else _BOOL_TAG if scalar.dtype.is_bool else _INT_TAG
                params.append(scalar)
                arguments[at, VALUE] = scalar
            else:
                tag, tensor = _TENSOR_TAG, self._tensor(at)
                params.append(tensor)
                arguments[at, VALUE] = self._descriptor(at, tensor)
            arguments[at, TAG] = build.const(tag, INT32)
        values = NULL, arguments, build.const(len(params), INT32), NULL
        own = (param for param in self.function.params if isinstance(param, Var))
        return Unpacked(params, self.sizes, dict(zip(own, values, strict=False)))
