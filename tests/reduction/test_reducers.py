"""Recognised and composite reducers, split at any point, against the serial loop."""

from random import Random
from statistics import pvariance
from textwrap import indent

import pytest
from helpers import kernel

from irtool import api
from irtool.arith.evaluate import evaluate
from irtool.ir import build
from irtool.ir.equal import abstracted
from irtool.ir.nodes import Var
from irtool.ir.traverse import loads
from irtool.ir.types import FLOAT32, INT32
from irtool.reduction.blocks import find_reductions
from irtool.reduction.composites import composite_fold
from irtool.reduction.recognition import recognise
from irtool.reduction.reducers import finished

COUNT = 12


def reduction_of(init, update):
    text = f"""for i, k in T.grid(1, {COUNT}):
    with T.sblock("B"):
        vi, vk = T.axis.remap("SR", [i, k])
        with T.init():
{indent(init, " " * 12)}
{indent(update, " " * 8)}"""
    module = api.parse(kernel(text, A=((COUNT,), "int32"), B=((1,), "int32"), C=((1,), "int32")))
    return module, next(find_reductions(module.functions[0]))


def combined(reducer, left, right):
    values = dict(zip(reducer.left + reducer.right, (*left, *right), strict=True))
    return [evaluate(each, values) for each in reducer.combined]


def folded(fold, parts):
    """Fold each part of the operands on its own, as a thread would, and merge the states from the last to the first."""
    total = identity = [evaluate(each, {}) for each in fold.reducer.identity]
    for part in reversed(parts):
        state = identity
        for operands in part:
            state = combined(fold.updater, state, operands)
        total = combined(fold.reducer, total, state)
    totals = [build.const(value, var.dtype) for value, var in zip(total, fold.reducer.left, strict=True)]
    return [evaluate(each, {}) for each in finished(fold, fold.initial, totals)]


def dealt(items, random):
    """Deal items out at random. Some parts stay empty."""
    parts = [[] for _ in range(6)]
    for item in items:
        random.choice(parts).append(item)
    return parts


@pytest.mark.parametrize(
    ("init", "update"),
    [
        ("B[vi] = 5", "B[vi] = A[vk] * 2 + B[vi] - vk"),
        ("B[vi] = 1", "B[vi] = T.max(A[vk], B[vi])"),
        ("B[vi] = 3", "B[vi] = B[vi] ^ A[vk]"),
        ("B[vi] = 0", "if A[vk] > 0:\n    B[vi] = B[vi] + A[vk]"),
        ("B[vi] = 0\nC[vi] = 9", "B[vi] = B[vi] + A[vk]\nC[vi] = T.min(C[vi], A[vk])"),
        ("B[vi] = -9\nC[vi] = -1", "if A[vk] > B[vi]:\n    B[vi] = A[vk]\n    C[vi] = vk"),
        ("B[vi] = -9\nC[vi] = -1", "if A[vk] >= B[vi]:\n    B[vi] = A[vk]\n    C[vi] = vk"),
    ],
)
def test_a_recognised_update_may_be_split_anyhow(init, update):
    module, reduction = reduction_of(init, update)
    fold, element, random = recognise(reduction.block, reduction.position), Var("element", INT32), Random(0)
    holes = [(load, element) for load in loads(fold.condition, *fold.operands)]
    exprs = [abstracted(each, holes) for each in (fold.condition, *fold.operands)]
    for _ in range(4):
        data = [random.randint(-3, 3) for _ in range(COUNT)]
        points = [{element: value, reduction.reduce_axes[0].var: at} for at, value in enumerate(data)]
        rows = [[evaluate(each, point) for each in exprs] for point in points]
        serial = api.run(module, {"A": data}, "none").arrays
        results = folded(fold, dealt([operands for holds, *operands in rows if holds], random))
        assert results == [serial[target.buffer.name][0] for target in fold.targets]


@pytest.mark.parametrize("update", ["B[vi] * 2 + A[vk]", "A[vk] - B[vi]", "(B[vi] + A[vk]) // 2", "A[vk]"])
def test_an_update_that_depends_on_the_order_is_refused(update):
    _, reduction = reduction_of("B[vi] = 0", f"B[vi] = {update}")
    with pytest.raises(api.Diagnostic, match="not an associative and commutative combiner"):
        recognise(reduction.block, reduction.position)


@pytest.mark.parametrize(
    ("op", "dtype", "expected"),
    [
        ("reduce_variance", FLOAT32, pvariance),
        ("reduce_argmax", INT32, lambda data: data.index(max(data))),
        ("reduce_argmin", INT32, lambda data: data.index(min(data))),
    ],
)
def test_a_composite_may_be_split_anyhow(op, dtype, expected):
    element, index, random = Var("element", FLOAT32), Var("index", INT32), Random(0)
    fold = composite_fold(op, build.register("result", dtype), element, index, COUNT)
    for _ in range(20):
        data = [float(random.randint(97, 103)) for _ in range(COUNT)]
        rows = [[evaluate(each, {element: x, index: at}) for each in fold.operands] for at, x in enumerate(data)]
        assert folded(fold, dealt(rows, random)) == [pytest.approx(expected(data))]
