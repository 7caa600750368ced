"""What the tests share: writing small kernels, and running every stage of one against expected values."""

import os
import textwrap
from pathlib import Path

import numpy as np
import pytest

from irtool import api
from irtool.diagnostics import located_in
from irtool.interp.arithmetic import WIDE
from irtool.interp.interpreter import Options, interpret
from irtool.interp.program import Program
from irtool.ir.equal import structurally_equal
from irtool.ir.operation import is_op
from irtool.ir.traverse import replace, walk
from irtool.ops.barrier import BarrierOp
from irtool.passes.registry import DEFAULT_CHAIN, FRONT_ENDS
from irtool.runtime.arguments import given_arguments
from irtool.runtime.backends import MAX_WORK
from irtool.target.devices import target_of

CHAIN = [name for name in DEFAULT_CHAIN if name not in FRONT_ENDS]
"""The passes that a scheduled kernel of TVM's goes through."""
FRAGMENT = 'scope="local.fragment"'
SAMPLES = sorted((Path(__file__).parent.parent / "samples").glob("*.tir"))


def seeds(count):
    """The seeds of a generated test. IRTOOL_TEST_SCALE=100 runs a hundred times as many."""
    return range(count * int(os.environ.get("IRTOOL_TEST_SCALE", "1")))


def indent(text, levels=1):
    return textwrap.indent(textwrap.dedent(text).strip("\n"), "    " * levels) + "\n"


def kernel(body, **params):
    """Return a function's text. A parameter is a shape, a (shape, dtype) pair, or a scalar's dtype."""

    def annotation(spec):
        if isinstance(spec, str):
            return f"T.{spec}"
        shape, dtype = spec if spec and isinstance(spec[0], tuple) else (spec, "float32")
        return f'T.Buffer({shape}, "{dtype}")'

    signature = ", ".join(f"{name}: {annotation(spec)}" for name, spec in params.items())
    return f"@T.prim_func(s_tir=True)\ndef main({signature}):\n{indent(body)}"


def tiles(body, threads=64, **params):
    """Return a kernel of one block, whose threads are `tx`."""
    return kernel(f'tx = T.launch_thread("threadIdx.x", {threads})\n{textwrap.dedent(body)}', **params)


def nest(loops, body):
    """Put a body in loops, each (variable, extent, kind), where the kind is "" or a thread axis."""
    for var, extent, kind in reversed(loops):
        call = f'T.thread_binding({extent}, thread="{kind}")' if kind else f"range({extent})"
        body = f"for {var} in {call}:\n{indent(body)}"
    return body


def whole_numbers(shape, dtype="float32", seed=0, low=-9, high=9):
    """Return values whose sums are exact, so that one lost element shows."""
    return np.random.default_rng(seed).integers(low, high, shape, endpoint=True).astype(dtype)


def one_module(texts):
    """Join the first functions of several texts, as f0, f1 and so on."""
    modules = list(map(api.parse, texts))
    functions = (replace(module.functions[0], name=f"f{at}") for at, module in enumerate(modules))
    return replace(modules[0], functions=tuple(functions))


def reread(module):
    """Print a module and read it back, which must give the same IR and the same text."""
    text = api.text(module)
    again = api.parse(text)
    assert api.text(again) == text
    assert structurally_equal(again, module), text
    return again


def assert_values(results, expected, tolerance=0.0):
    for name, want in expected.items():
        if tolerance:
            np.testing.assert_allclose(results.arrays[name], want, rtol=tolerance, atol=tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(results.arrays[name], want, err_msg=name)


def check(text, inputs, expected, tolerance=0.0, passes=None, target=None, from_stage=0):
    """Run the input and the text of each stage. The last one is also checked for races. Return that one."""
    lowered = api.lower(api.parse(text), passes, target, keep_stages=True)
    stages = [lowered.start, *(stage.module for stage in lowered.stages)]
    for module in dict.fromkeys(stages[from_stage:]):
        assert_values(api.run(reread(module), inputs, "none"), expected, tolerance)
    return lowered.module


def is_blamed(text, source=None):
    """Tell whether `check` finds fault with irtool's lowering of a text, or with the text against a source."""
    (verdict,) = api.check(api.parse(text), against=source and api.parse(source))
    return verdict.error is not None


def in_wide_arithmetic(text, inputs, max_work=MAX_WORK):
    """Return the parameters of a function after a run of it as written, in which nothing is rounded."""
    module = api.parse(text)
    (function,), options = module.functions, Options(max_work, WIDE, on_target=False, judges_races=False)
    scalars, arrays, _ = given_arguments(function, inputs)
    trial = {param: array[None] for param, array in arrays.items()}
    with located_in(module.source):
        outcome = interpret(Program(function), target_of(function), scalars, trial, 1, options)
    return {param.name: contents.values[0] for param, contents in outcome.contents.items()}


def barriers(module):
    """Return the scopes of a module's barriers, in order."""
    return [
        stmt.op.parameters[0].text for each in module.functions for stmt in walk(each.body) if is_op(stmt, BarrierOp)
    ]


def fault(action, *args, **options):
    """Return the code of the diagnostic that a call raises, its message, and the text that it points at."""
    with pytest.raises(api.Diagnostic) as caught:
        action(*args, **options)
    error = caught.value
    start, end = error.labels[0][0]
    return error.code, error.message, error.source.text[start:end]


def tilelang(body, threads=64, attrs="", declarations="", **params):
    """Return a kernel of one block as TileLang prints it. `attrs` are further attributes of its root block."""
    launch = [f'"tl.launch_threads": [{threads}, 1, 1]'] * bool(threads)
    head = f"{declarations}\nT.sblock_attr({{{', '.join(filter(None, [attrs, *launch]))}}})\n"
    axes = "".join(f"t{name}: T.int32 = T.launch_thread_idx({at})\n" for at, name in enumerate("xyz"))
    root = f'{axes}with T.sblock("tilelang_root"):\n{indent(head + textwrap.dedent(body))}'
    return kernel(nest([("bx", 1, "blockIdx.x")], root), **params)
