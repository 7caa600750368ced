"""Rewrites irtool's text of a tile program in the language that TileLang's users type.

TileLang can read neither that text nor its own printer's. What is not rewritten here is spelled alike in both.
"""

import ast
import re
from typing import Any, Final

_HEAD: Final = "import tilelang.language as T\n\n"
_ALLOCATORS: Final = {"shared.dyn": "shared", "shared": "shared", "local.fragment": "fragment", "local": "local"}
_HINTS: Final = ("T.reads", "T.writes")
_RENAMED: Final = {
    "T.Buffer": "T.Tensor",
    "T.warpgroup_wait": "T.wait_wgmma",
    "T.ptx_arrive_barrier": "T.mbarrier_arrive",
}
_REDUCE: Final = {"dim": -1, "clear": True}
_ATOMIC: Final = re.compile(r"T\.atomic_?(add|max|min)(?:(?:_ret)?_elem_op)?")
_PIPELINE: Final = {"num_stages": "num_stages", "tl_pipeline_order": "order", "tl_pipeline_stage": "stage"}


def tilelang_source(text: str) -> str:
    """Return a Python file that defines the functions of a text."""
    functions = [each for each in ast.walk(ast.parse(text)) if isinstance(each, ast.FunctionDef)]
    return (
        _HEAD
        + "\n\n".join(ast.unparse(ast.fix_missing_locations(_Rewriter().function(each))) for each in functions)
        + "\n"
    )


def _callee(node: ast.AST | None) -> str:
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def _called(stmt: ast.stmt) -> Any:
    """Return the call that a statement makes, loops over, or opens."""
    if isinstance(stmt, ast.With):
        return stmt.items[0].context_expr
    return stmt.iter if isinstance(stmt, ast.For) else getattr(stmt, "value", None)


def _keywords(call: ast.Call) -> dict[str | None, Any]:
    return {each.arg: each.value for each in call.keywords}


def _code(text: str) -> Any:
    return ast.parse(text).body[0]


def _listed(nodes: list[Any]) -> str:
    return ", ".join(map(ast.unparse, nodes))


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._shapes: dict[str, list[str]] = {}
        self._variables: set[str] = set()
        self._sizes: list[ast.stmt] = []

    def function(self, function: ast.FunctionDef) -> ast.Module:
        """Sizes become `T.dynamic`, before the function, and all buffers go into the signature."""
        params = {each.arg: each for each in function.args.args}
        for stmt in list(function.body):
            if not isinstance(stmt, ast.Assign):
                continue
            call, (target,) = _called(stmt), stmt.targets
            pairs = list(zip(getattr(target, "elts", [target]), getattr(call, "elts", [call]), strict=False))
            if _callee(call) == "T.match_buffer":
                param, call.func = params[call.args.pop(0).id], ast.Name("T.Buffer")
                param.arg, param.annotation = ast.unparse(target), call
            elif all(_callee(value) in ("T.int32", "T.int64") and not value.args for _, value in pairs):
                self._sizes += [
                    _code(f'{name.id} = T.dynamic("{name.id}", "{size.func.attr}")') for name, size in pairs
                ]
            else:
                continue
            function.body.remove(stmt)
        for param in params.values():
            self._parameter(param)
        function.decorator_list = [ast.Name("T.prim_func")]
        function.body = self._launches(function.body)
        return ast.Module([*self._sizes, self.visit(function)], [])

    def _parameter(self, param: Any) -> None:
        if _callee(call := param.annotation) != "T.Buffer":
            return
        sizes = [
            _code(each.value).value if isinstance(getattr(each, "value", 0), str) else each
            for each in call.args[0].elts
        ]
        call.args[0].elts, strides = sizes, _keywords(call).get("strides")
        call.args, call.keywords = [call.args[0], *(call.args[1:] or [ast.Constant("float32")])], []
        if strides:
            call.func = ast.Name("T.StridedTensor")
            call.args.insert(1, strides)

    def _launches(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """Replace each nest of launches, with its root block, by a `T.Kernel`."""
        for at, stmt in enumerate(body):
            if _axis(stmt):
                rest = [] if isinstance(stmt, ast.Assign) else self._launches(body[at + 1 :])
                return [*body[:at], _kernel(body[at:] if isinstance(stmt, ast.Assign) else [stmt]), *rest]
            if isinstance(stmt, (ast.For, ast.If)):
                stmt.body = self._launches(stmt.body)
        return body

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if _callee(node.value) in _HINTS else self.generic_visit(node)

    def visit_AnnAssign(self, node: Any) -> Any:
        """A let is a plain assignment, and a declaration is a variable."""
        if node.value is None:
            return _code(f"{node.target.id} = T.alloc_var({ast.unparse(node.annotation)})")
        return ast.Assign([node.target], self.visit(node.value))

    def visit_Assign(self, node: Any) -> Any:
        call = node.value
        if _callee(call) not in ("T.sblock_alloc_buffer", "T.alloc_buffer", "T.alloc_local", "T.alloc_shared"):
            return self.generic_visit(node)
        name, keywords = node.targets[0].id, _keywords(call)
        scope = keywords["scope"].value if "scope" in keywords else call.func.attr.rpartition("_")[2]
        shape, dtype = ast.unparse(call.args[0]), _listed(call.args[1:]) or "'float32'"
        self._shapes[name] = [f"0:{ast.unparse(size)}" for size in call.args[0].elts]
        if scope == "shared.barrier":
            made = f"T.alloc_barrier({ast.unparse(keywords['annotations'].values[0])})"
        elif scope == "local.var":
            made = f"T.alloc_var({dtype})"
            self._variables.add(name)
        else:
            static = ", scope='shared'" * (scope == "shared")
            made = f"T.alloc_{_ALLOCATORS.get(scope, 'global')}({shape}, {dtype}{static})"
        node.value = _code(made).value
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        """Some operations take only a whole buffer, and a variable has no index."""
        name, indices = ast.unparse(node.value), getattr(node.slice, "elts", [node.slice])
        if name in self._variables or self._shapes.get(name) == list(map(ast.unparse, indices)):
            return ast.Name(name, node.ctx)
        return self.generic_visit(node)

    def visit_Call(self, node: Any) -> Any:
        name = _callee(node)
        if name == "T.reduce":  # a region of one element is written as that element
            node.args[:2] = [self._whole(each) for each in node.args[:2]]
        self.generic_visit(node)
        args = [ast.unparse(each) for each in node.args]
        if name in _RENAMED:
            node.func = ast.Name(_RENAMED[name])
        elif name == "T.reduce":
            given = _keywords(node)
            node.keywords += [ast.keyword(key, ast.Constant(each)) for key, each in _REDUCE.items() if key not in given]
        elif name == "T.tma_copy" and len(args) == 3:
            node.keywords.append(ast.keyword("barrier", node.args.pop()))
        elif found := _ATOMIC.fullmatch(name):
            kind, is_of_an_element = found[1], name.endswith("_op")
            operands = [node.args[0].args[0], node.args[1]] if is_of_an_element else node.args[::-1]
            return _code(f"T.atomic_{kind}({_listed(operands)}{', return_prev=True' * ('_ret_' in name)})").value
        elif len(args) == 1 and args[0] in ("'inf'", "'-inf'"):
            return _code(f"{'-' * ('-' in args[0])}T.infinity({name})").value
        return node

    def _whole(self, region: Any) -> Any:
        shape = self._shapes.get(ast.unparse(region.value), [])
        return region.value if set(shape) == {"0:1"} else region

    def visit_With(self, node: Any) -> Any:
        self.generic_visit(node)
        match node.items[0].context_expr:
            case ast.Call(args=[_, ast.Constant("threadblock_swizzle_pattern"), ast.List([kind, panel])]):
                order = "column" if "Column" in ast.unparse(kind) else "row"
                return [_code(f"T.use_swizzle({ast.unparse(panel)}, {order!r})"), *node.body]
        return node

    def visit_For(self, node: Any) -> Any:
        loop, annotations = node.iter, _keywords(node.iter).get("annotations")
        hints = (
            dict(zip((key.value for key in annotations.keys), annotations.values, strict=True)) if annotations else {}
        )
        if _callee(loop) == "T.parallel":
            names, extents = [node.target], loop.args
            while len(node.body) == 1 and _callee(_called(inner := node.body[0])) == "T.parallel":
                names, extents, node.body = [*names, inner.target], [*extents, *inner.iter.args], inner.body
            node.target = ast.Tuple(names) if names[1:] else names[0]
            node.iter = _code(f"T.Parallel({_listed(extents)})").value
        elif hints.keys() & _PIPELINE:
            options = [ast.keyword(_PIPELINE[key], value) for key, value in hints.items() if key in _PIPELINE]
            node.iter = ast.Call(ast.Name("T.Pipelined"), loop.args, options)
        return self.generic_visit(node)


def _axis(stmt: ast.stmt) -> tuple[str, ast.expr] | None:
    """Return the thread axis that a statement launches, and its extent."""
    call = _called(stmt)
    if _callee(call) == "T.launch_thread":
        return call.args[0].value, call.args[1]
    return (_keywords(call)["thread"].value, call.args[0]) if _callee(call) == "T.thread_binding" else None


def _kernel(body: list[Any]) -> ast.stmt:
    axes: dict[str, tuple[str, str]] = {}
    while body and (axis := _axis(first := body[0])):
        if isinstance(first, ast.Assign):
            name, body = first.targets[0], body[1:]
        else:
            name, body = first.target if isinstance(first, ast.For) else first.items[0].optional_vars, first.body
        axes[axis[0]] = ast.unparse(name), ast.unparse(axis[1])
    if len(body) == 1 and _callee(_called(body[0])) == "T.sblock":
        body = body[0].body

    def along(unit: str) -> list[tuple[str, str]]:
        last = max((at for at, letter in enumerate("xyz") if f"{unit}.{letter}" in axes), default=0)
        return [axes.get(f"{unit}.{letter}", ("_", "1")) for letter in "xyz"[: last + 1]]

    (names, grid), threads = zip(*along("blockIdx"), strict=True), along("threadIdx")
    block = ", ".join(extent for _, extent in threads)
    kernel: ast.With = _code(f"with T.Kernel({', '.join(grid)}, threads=({block})) as ({', '.join(names)}): pass")
    used = {node.id for stmt in body for node in ast.walk(stmt) if isinstance(node, ast.Name)}
    own = [_code(f"{name} = T.get_thread_binding({at})") for at, (name, _) in enumerate(threads) if name in used]
    kernel.body = own + body
    return kernel
