"""Arbitrary updates in a plain loop, most of them no reductions: the default lowering against Python's own loop."""

from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assert_values, indent, kernel, seeds

from irtool import api

NAN, INF = float("nan"), float("inf")
POOLS = {
    "float32": ([0, 1, 2], [2000, -2000, 7, -3], [NAN, 1, 1, 5, -4], [INF, -INF, 3, 0], [-INF, -INF, -INF, 2], [NAN]),
    "int32": ([0, 1, 2], [2000, -2000, 7, -3], [2**31 - 1, -(2**31), 1, -1], [5]),
}
STARTS = {"float32": ["0", "1", '"-inf"', '"inf"', '"nan"', "2"], "int32": ["0", "1", "-2147483648", "2"]}
TESTS = ("<", "<=", ">", ">=", "==", "!=")
T = SimpleNamespace(
    max=np.maximum,
    min=np.minimum,
    abs=np.abs,
    floor=np.floor,
    isnan=np.isnan,
    Select=lambda test, a, b: a if test else b,
    float32=np.float32,
    int32=np.int32,
)


class Updates:
    """Draws updates of a value `B[i]` and an index `I[i]`. All sums of floats are exact, in any order."""

    def __init__(self, random, dtype):
        self.random, self.dtype, self.pick = random, dtype, lambda *options: random.choice(options)

    def constant(self):
        return f"T.{self.dtype}({self.pick(0, 1, 2, -1, 100, 2981, -3000)})"

    def operand(self):
        return self.pick("A[i, k]", "A[i, k]", "C[i, k]", "T.abs(C[i, k])", f"(A[i, k] - {self.constant()})")

    def test(self, depth):
        plain = f"{self.value(depth)} {self.pick(*TESTS)} {self.value(depth)}"
        return self.pick(plain, plain, f"not {plain}", f"{plain} or B[i] != B[i]", f"{plain} and k % 3 != 0")

    def value(self, depth):
        if depth == 0:
            return self.pick("B[i]", "B[i]", self.operand(), self.operand(), self.constant())
        a, b = (self.value(self.random.randrange(depth)) for _ in "ab")
        whole = [f"({a} * {b})", f"({a} ^ {b})", f"({a} // 2)", f"({a} % 7)"]
        own = whole if self.dtype == "int32" else [f"T.floor({a} * T.float32(0.5))"]
        choice = f"T.Select({self.test(self.random.randrange(depth))}, {a}, {b})"
        return self.pick(f"({a} + {b})", f"({a} - {b})", f"T.max({a}, {b})", f"T.min({a}, {b})", choice, *own)

    def lookalike(self):
        x, limit = self.operand(), self.constant()
        return self.pick(
            f"T.{self.pick('min', 'max')}(B[i] + {x}, {limit})",
            f"T.Select(B[i] {self.pick(*TESTS)} {limit}, {self.pick(x, limit, 'B[i]')}, B[i] + {x})",
            f"T.Select({x} {self.pick(*TESTS)} {limit}, {self.pick(x, limit, 'B[i]')}, B[i] + {x})",
            f"T.{self.pick('min', 'max')}(T.{self.pick('min', 'max')}(B[i], {x}), {limit})",
            f"T.abs(B[i] + {x})",
            f"{x} - B[i]",
        )

    def selection(self):
        x = self.operand()
        key = self.pick("{}", "{}", "T.abs({})", f"T.min({{}}, T.{self.dtype}(2))").format
        held, offered = key("B[i]"), key(self.pick(x, x, x, self.operand()))
        wins = self.pick(f"{offered} {self.pick(*TESTS)} {held}", f"not {held} {self.pick(*TESTS)} {offered}")
        tied = f"{offered} == {held} and k {self.pick('<', '>')} I[i]"
        more = [f"{wins} or {tied}", f"{wins} or {x} != {x}", f"{wins} or {x} != {x} and B[i] == B[i]"]
        test = self.pick(wins, wins, *more, f"{wins} or B[i] != B[i]")
        index = f"I[i] = {self.pick('k', 'k', 'k // 4', 'I[i] + 1')}"
        extreme = f"T.{self.pick('min', 'max')}(B[i], {x})"
        return self.pick(
            f"B[i] = T.Select({test}, {x}, B[i])",
            f"if {test}:\n    {index}\n    B[i] = {x}",
            f"if {test}:\n    {index}\n    B[i] = {x}",
            f"if {test}:\n    {index}\nB[i] = {extreme}",
        )

    def update(self):
        return self.pick(f"B[i] = {self.value(2)}", f"B[i] = {self.lookalike()}", self.selection(), self.selection())


def drawn(seed):
    random = Random(seed)
    dtype, length = random.choice(list(POOLS)), random.choice((5, 33, 64, 70))
    body = f"""for i in range(6):
    B[i] = T.{dtype}({random.choice(STARTS[dtype])})
    I[i] = {random.choice((-1, 0, 9))}
    for k in range({length}):
{indent(Updates(random, dtype).update(), 2)}"""
    pools = [POOLS[dtype][row % len(POOLS[dtype])] for row in range(6)]
    inputs = {name: np.array([random.choices(pool, k=length) for pool in pools], dtype) for name in "AC"}
    arrays = {name: (array.shape, dtype) for name, array in inputs.items()}
    return body, kernel(body, **arrays, B=((6,), dtype), I=((6,), "int32")), inputs


@pytest.mark.parametrize("seed", seeds(200))
def test_an_update_gives_what_the_sequential_loop_does(seed):
    body, text, inputs = drawn(seed)
    expected = {"B": np.zeros(6, inputs["A"].dtype), "I": np.zeros(6, "int32")}
    with np.errstate(all="ignore"):
        exec(body, {"T": T, **inputs, **expected})
    assert_values(api.run(api.parse(text), inputs), expected)


def test_the_updates_are_of_both_kinds():
    split = sum("shuffle" in api.text(api.lower(api.parse(drawn(seed)[1])).module) for seed in range(100))
    assert 5 <= split <= 40
