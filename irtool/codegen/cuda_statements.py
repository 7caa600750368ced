"""What CUDA adds to a thread's own statements: vectors that move at once, and unrolling."""

from irtool.codegen.statements import StatementWriter
from irtool.codegen.vectors import picked, wide_start
from irtool.ir import build
from irtool.ir import nodes as ir
from irtool.ir.types import INT32, DType


class ThreadWriter(StatementWriter):
    def _vector_type(self, dtype: DType) -> str:
        return f"{self.dialect.helper('Vector')}<{self.dialect.type(dtype)}, {dtype.lanes}>"

    def array(self, name: str, dtype: DType, value: str = "") -> ir.Buffer:
        array = ir.Buffer(name, dtype.scalar, (ir.Const(dtype.lanes, INT32),), "local")
        self.declare(array, "const " * bool(value) + self._vector_type(dtype), f" = {value}" * bool(value))
        return array

    def _whole(self, vector: ir.Expr) -> str | None:
        """Spell a vector as one value, if it is a wide load or a list of lanes."""
        if isinstance(vector, ir.Access) and (start := wide_start(vector, self.arithmetic)):
            self.loaded.add(start.buffer.storage)
            return f"{self.dialect.helper('load')}<{vector.dtype.lanes}>({self.place(start)})"
        if isinstance(vector, ir.Call) and vector.op == "pick":
            return f"{self._vector_type(vector.dtype)}{{{{{', '.join(map(self.value, picked(vector, self.arrays)))}}}}}"
        return None

    def at_once(self, vector: ir.Expr, guard: ir.Expr, name: str = "") -> ir.Buffer | None:
        if (text := self._whole(vector)) is None:
            return None
        if guard is not build.TRUE:
            text = f"({self.text(guard)}) ? {text} : {self._vector_type(vector.dtype)}{{}}"
        stem = f"{vector.buffer.storage.name}_" if isinstance(vector, ir.Access) else ""
        return self.array(name or f"{stem}lanes", vector.dtype, text)

    def store_vector(self, target: ir.Access, value: ir.Expr) -> None:
        if (start := wide_start(target, self.arithmetic)) is None:
            super().store_vector(target, value)
            return
        if (text := self._whole(value)) is None:
            array = self.computed("result", value)
            self.loaded.add(array)
            text = self.name(array)
        self.line(f"{self.dialect.helper('store')}({self.place(start)}, {text});")

    def pragma(self, loop: ir.For) -> str:
        steps, limit = build.int_value(loop.stop), loop.annotations.get("pragma_auto_unroll_max_step")
        wish = 1 if loop.annotations.get("disable_unroll") else loop.annotations.get("pragma_unroll")
        if type(wish) is int and 0 < wish < 1 << 16:
            return f"#pragma unroll {wish}"
        is_wanted = (
            wish is True or loop.kind in ("unroll", "vectorized") or (isinstance(limit, int) and (steps or 0) <= limit)
        )
        return "#pragma unroll" if steps and is_wanted else ""
