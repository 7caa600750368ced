"""The Python around a TileLang kernel. A value is one that Python could have, or is asked for."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLES, assert_values, check, fault, indent
from typed_programs import HEAD, read, typed

from irtool import api

FOLDER = SAMPLES[0].parent
K = typed("B[0] = N", threads=1, B=((1,), "int32")).removeprefix(HEAD)
INNER = indent(K)


def stored(text, **sizes):
    return api.run(read(HEAD + text, **sizes), passes="none").arrays["B"][0]


@pytest.mark.parametrize(
    "text",
    [
        f"N = 1\nN += 7\n{K}N = 0\n",
        f"N = 1\nfor step in (3, 4):\n    N += step\n{K}",
        f"def up(x, to):\n    while x % to:\n        x += 1\n    return x\nN = up(5, to=4)\n{K}",
        f"S = [1]\nalias = S\nalias += [8]\n_, N = S\n{K}",
        f"N = int(math.log2(tilelang.next_power_of_2(200)))\n{K}",
        f"from tvm import DataType\nN = DataType(f'int{{2**3}}').bits\n{K}",
        f"import torch\nx = torch.randn(4)\nprint(x)\nN = 8\n{K}",
        f"try:\n    import tilelang.language as T\nexcept ImportError:\n    pass\nN = 8\n{K}",
        f"N = 1\nif __name__ == '__main__':\n    N = 8\n{INNER}",
        f"def make():\n{INNER}N = 8\nif __name__ == '__main__':\n    N = 1\n",
        f"@tilelang.jit(out_idx=[0], target=f())\ndef make(N=8):\n{INNER}",
        f"def make(wide=True):\n    if wide:\n        N = 8\n    else:\n        N = 4\n{INNER}",
        f"def make(N=None):\n    if N is None:\n        N = 8\n    assert N % 2 == 0, f(N)\n{INNER}",
        f"def make(N=1):\n{INNER}M = 2\nM *= 4\nkernel = make(M)\n",
        f"def outer(M=4):\n    def make(N):\n{indent(K, 2)}    return make(M * 2)\n",
        f"@autotune(configs=[dict(N=n) for n in (8, 16)])\n@tilelang.jit\ndef make(N):\n{INNER}",
        f"@tilelang.autotune([{{'N': 16}}])\ndef make(N=8):\n{INNER}",
        f"import log\nS = [8]\nlog.info(f'{{S}}')\nwith log.quiet():\n{INNER.replace('= N', '= S[0]')}",
        f"N = 8\nclass Layer:\n    N = 1\n    def make(self):\n{indent(K, 2)}",
    ],
)
def test_a_value_is_python_s(text):
    assert stored(text) == 8


@pytest.mark.parametrize(
    "text",
    [
        f"def make(N):\n{INNER}",
        f"N = int(input())\n{K}",
        f"from sizes import N\n{K}",
        f"N = 1\nfrom sizes import *\n{K}",
        f"import os\nN = 1\nif os.cpu_count():\n    N = 2\n{K}",
        f"import torch\nN = 1\nif torch.version.hip is not None:\n    N = 2\n{K}",
        f"N = 1\nif tilelang.__version__ == '1':\n    N = 2\n{K}",
        f"import os\nN = 1\nfor n in (2, 3):\n    if os.cpu_count():\n        break\n    N = n\n{K}",
        f"N = 1\nfor N in open('sizes'):\n{INNER}",
        f"N = 1\ntry:\n    N = 2\nexcept OSError:\n    pass\n{K}",
        f"N = 1\ndef grow():\n    global N\n    N = 2\n{K}",
        f"N = 1\ndef make():\n{INNER}N = 2\n",
        f"def make(depth=1):\n    N = make(depth - 1)\n{INNER}",
        f"from device import cores\ndef make(N=1):\n    N = N * cores()\n{INNER}",
    ],
)
def test_a_variable_is_asked_for(text):
    name = "torch.version.hip" if "torch" in text else "N"
    assert fault(stored, text)[1:] == (f"this kernel depends on the Python variable `{name}`", "N")
    assert stored(text, N=8) == 8


@pytest.mark.parametrize("change", ["shuffle(S)", "shuffle([alias])", "mix()"])
def test_a_list_that_python_code_had_is_unknown(change):
    text = f"from random import shuffle\nS = alias = [8, 1]\ndef mix():\n    shuffle(S)\n{change}\nN = S[0]\n{K}"
    assert fault(stored, text)[1].startswith("this kernel depends on the Python variable")


def test_the_file_is_never_run(tmp_path):
    witness = tmp_path / "witness"
    assert stored(f"import nothing\ndef touch():\n    open({str(witness)!r}, 'w')\ntouch()\nN = 8\n{K}") == 8
    assert not witness.exists()


def test_a_given_value_is_the_argument_or_replaces_a_constant():
    assert stored(f"def make(N=1):\n    N = min(N, 8)\n{INNER}", N=100) == 8
    assert stored(f"def outer(M):\n    def make(k=2):\n        M = k\n        N = M * 4\n{indent(K, 2)}", M=100) == 8
    assert stored(f"N = 1\nN += 1\n{K}", N=8) == 8
    assert stored(f"M = 1\ndef make():\n    N = M * 2\n{INNER}", M=4) == 8
    assert stored(f"class Layer:\n    def make(self):\n        N = self.n\n{indent(K, 2)}", **{"self.n": 8}) == 8


@pytest.mark.parametrize(
    ("value", "test"),
    [
        ("True", "x"),
        ("None", "x is None"),
        ("'fast'", "x == 'fast'"),
        ("(2, 4)", "x[1] == 4"),
        ("T.float16", "x.bits == 16"),
    ],
)
def test_a_given_value_may_be_any_literal(irtool, value, test):
    Path("kernel.py").write_text(f"{HEAD}def make(x):\n    N = 8 if {test} else 1\n{INNER}")
    assert irtool("fmt", "kernel.py", "-D", f"x={value}") == (0, api.text(read(f"{HEAD}N = 8\n{K}")), "")


def test_a_note_says_which_values_were_taken():
    text = f"{HEAD}@autotune(configs=[dict(c=3)])\ndef make(a, b, c=None, dtype=T.half, N=5):\n{INNER}make(1, b=2)\n"
    assert read(text, a=0).source.notes == [
        "kernel.py: took b=2 from the call on line 10",
        "kernel.py: took c=3 from the first configuration of `make`",
        "kernel.py: took dtype=float16, N=5 from the defaults of `make`",
    ]


@pytest.mark.parametrize("guard", ["assert N % 2 == 0", "if N % 2:\n        raise ValueError(N)"])
def test_arguments_that_the_factory_refuses_are_refused(guard):
    text = f"def make(N):\n    {guard}\n{INNER}"
    assert stored(text, N=8) == 8
    assert fault(stored, text, N=7)[0] == "illegal"
    assert fault(stored, f"N = 8\n{guard.replace('    ', '  ')}\n{K}", N=7)[0] == "illegal"


def test_a_kernel_that_python_passes_by_is_left_out():
    text = f"{HEAD}def make(N):\n    if N > 1:\n{indent(K.replace('main', 'large'), 2)}        return large\n{INNER}"
    for size, kept, gone in ((2, "large", "main"), (1, "main", "large")):
        module = read(text, N=size)
        assert [function.name for function in module.functions] == [kept]
        assert module.source.notes == [f"kernel.py: passed over `{gone}`, which these arguments leave undefined"]


EAGER = f"""{HEAD}from device import cores
@tilelang.jit
def add(X, by: T.float32, width, dtype=T.float32):
    n = T.const("n")
    blocks = cores()
    X: T.Tensor[[n], dtype]
    Y = T.empty(n, dtype=dtype)
    with T.Kernel(blocks, threads=width) as (bx,):
        for i in T.Parallel(width):
            Y[bx * width + i] = X[bx * width + i] + by
    return Y
"""


def test_the_eager_style():
    module = read(EAGER, n=50, width=32, blocks=2)
    assert [param.name for param in module.functions[0].params] == ["X", "by", "Y"]
    assert_values(api.run(module, {"X": np.arange(50), "by": np.array(2)}), {"Y": np.arange(50) + 2})


def test_all_the_arguments_that_are_lacking_are_asked_for_at_once():
    with pytest.raises(api.Diagnostic) as caught:
        read(EAGER)
    assert caught.value.help == "irtool never runs the file: give its value with -D n=VALUE -D width=VALUE"
    assert fault(read, EAGER, n=1, width=1)[1:] == ("this kernel depends on the Python variable `blocks`", "blocks")


@pytest.mark.parametrize(
    ("body", "before"),
    [
        ("both(40)", "@T.macro\ndef both(n):\n    if n:\n        both(n - 1)\n        both(n - 1)\n    B[0] = n"),
        ("again()", "@T.macro\ndef again():\n    again()"),
        ("for i in R:\n    for j in R:\n        B[0] = i", "R = list(range(3000))"),
        ("B[0] = spin()", "def spin():\n    while True:\n        pass"),
        ("B[0] = square(B[0], 60)", "def square(x, n):\n    return square(x * x, n - 1) if n else x"),
        ("B[0] = len(twice((), 60))", "def twice(x, n):\n    return len(str(x)) if n == 0 else twice((x, x), n - 1)"),
        ("B[0] = 9**9**9", ""),
        ("B[0] = len([0] * 10**10)", ""),
        ("B[0] = len(list(range(10**10)))", ""),
        ("B[0] = 1 << 10**10", ""),
    ],
)
def test_what_is_too_much_work_is_refused_quickly(body, before):
    text = typed(body, before.replace("B[0] = n", "T.sync_threads()"), B=(1,))
    start = time.process_time()
    assert fault(read, text)[0] == "limit"
    assert time.process_time() - start < 10


def test_reading_takes_no_numpy():
    code = f"import sys; from irtool import api; api.lower(api.load({str(FOLDER / 'typed_attention.py')!r}))"
    assert subprocess.run([sys.executable, "-c", f"{code}; sys.exit('numpy' in sys.modules)"]).returncode == 0


def halves(*shapes):
    return [np.random.default_rng(seed).standard_normal(shape).astype("float16") for seed, shape in enumerate(shapes)]


def test_the_sample_gemm():
    a, b, bias = halves((70, 40), (40, 72), (72,))
    text = api.text(api.load(FOLDER / "typed_gemm.py", sizes={"M": 70, "N": 72, "K": 40}))
    check(text, {"A": a, "B": b, "bias": bias}, {"C": (a.astype("float32") @ b + bias).clip(0)}, 2e-3)


@pytest.mark.parametrize("causal", [False, True])
def test_the_sample_attention(causal):
    q, k, v = halves(*[(2, 40, 32)] * 3)
    scores = q.astype("float32") @ k.transpose(0, 2, 1) / np.sqrt(32)
    weights = np.exp(scores) * (np.tri(40) if causal else 1)
    module = api.load(FOLDER / "typed_attention.py", sizes={"length": 40, "causal": causal})
    expected = {"Out": weights / weights.sum(-1, keepdims=True) @ v}
    for passes in ("none", None):
        assert_values(api.run(module, {"Q": q, "K": k, "V": v}, passes), expected, 3e-3)
