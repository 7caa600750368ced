"""irtool check samples/layer_norm.tir --load samples/passes/reciprocal.py --passes use-reciprocals,default"""

from irtool import api
from irtool.ir import build
from irtool.ir.nodes import Call, Const
from irtool.ir.traverse import map_operands, map_parts, replace, rewrite


@api.define_pass
def use_reciprocals(function, target):
    """Turn a division by a constant into a product."""

    def expression(expr):
        match expr := map_operands(expr, expression):
            case Call("/", (value, Const(divisor))) if expr.dtype.is_float and divisor:
                return build.mul(value, build.const(1 / divisor, expr.dtype))
        return expr

    def body(statements):
        return rewrite(statements, lambda stmt: (map_parts(stmt, expression, body),))

    return replace(function, body=body(function.body))
