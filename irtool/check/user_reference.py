"""Compares a function with what its author meant: a Python function on arrays, which is given the check's trials.

The source's wide result must be as near to the reference as a stage must be in the second question. So the tolerance
follows from the kernel's own types, and from how far rounding can move each element.
"""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Final, NamedTuple

import numpy as np

from irtool.check.compare import Arrays, Errors, Expected, Tolerance, mismatch, summary
from irtool.check.experiment import Experiment, last_store
from irtool.check.gaps import CHOOSE_DATA
from irtool.check.questions import Questions
from irtool.check.verdicts import Row, Verdict
from irtool.diagnostics import Diagnostic, UsageError, count
from irtool.interp.interpreter import Contents
from irtool.interp.numerics import Array, convert, nearest, register_type
from irtool.ir.nodes import Buffer, Function, Var
from irtool.passes.plugins import user_failure
from irtool.runtime.arguments import given_arguments, shape_of
from irtool.runtime.drawing import input_params

REFERENCE: Final = "reference"
"""The name of its row."""


class _Comparison(NamedTuple):
    """One output in all trials: the reference's values, their distance from the kernel's, and where that counts."""

    wanted: Array
    error: Array
    is_judged: Array


class UserReference:
    """`run` takes the inputs in order, as `tensors` or as NumPy arrays. `fixed` are the arrays that the user gave."""

    def __init__(
        self, run: Callable[..., object], tensors: bool, tolerance: Tolerance, fixed: Mapping[str, Array] | None
    ) -> None:
        if not callable(run):
            raise UsageError(f"a reference must be a function, not {type(run).__name__}")
        tolerance.validate()
        self._run, self._tolerance, self._fixed = run, tolerance, fixed or {}
        self._passed_as = _tensor if tensors else lambda array, _: array.copy()
        self._errors: Errors | None = None
        self._finding: Diagnostic | None = None
        self._wanted: dict[str, Array] | None = None
        self._open: dict[tuple[float, ...], Arrays] = {}
        """At each set of sizes, the elements that no trial has compared."""

    def is_open(self, experiment: Experiment) -> bool:
        """Tell whether some element is still to be compared at an experiment's sizes."""
        return any(each.any() for each in self._open.get(tuple(experiment.scalars.values()), {}).values())

    def compare(self, experiment: Experiment) -> Diagnostic | None:
        """Return the first way in which the source differs from the reference."""
        try:
            self._compare(experiment)
        except Diagnostic as finding:
            self._finding = finding
        return self._finding

    def report(self, verdict: Verdict) -> None:
        """Put a row for the reference before the source's, and say what was not compared."""
        source = verdict.rows[0]
        function, has_run = source.stage.function, bool(self._open or self._finding)
        if isinstance(function, Function) and not verdict.error:
            verdict.leave_open(source, gaps := self._gaps(function))
            source.status = "inconclusive" if gaps else "ok" if source.status == "source" else source.status
        if self._finding:
            source.errors, verdict.expected = self._errors, self._wanted
        elif self._errors and source.status in ("ok", "inconclusive"):
            source.errors = self._errors.joined(source.errors or self._errors)
        verdict.rows.insert(0, Row(source.stage._replace(name=REFERENCE), "source" if has_run else "not run"))
        verdict.bad = None if verdict.bad is None else verdict.bad + 1

    def _gaps(self, function: Function) -> list[Diagnostic]:
        found = []
        for param, is_open in (pair for each in self._open.values() for pair in each.items() if pair[1].any()):
            share = f"{is_open.sum():,} of the {count(is_open.size, 'element')} of `{param.name}`"
            reason = "it never gives a finite value there, or rounding or atomics could make them anything"
            message = f"{share} cannot be compared with the reference: {reason}"
            found.append(Diagnostic("limit", message, last_store(function, param), help=CHOOSE_DATA))
        if not any(each.size for elements in self._open.values() for each in elements.values()):
            found.append(Diagnostic("limit", "nothing is compared with the reference", function.span, help=CHOOSE_DATA))
        return found

    def _compare(self, experiment: Experiment) -> None:
        source, run = experiment.source, experiment.reference
        if not (outputs := [param for param in source.buffer_params if param in run.expected]):
            if run.unsettled:
                return
            raise Diagnostic("mismatch", f"`{source.name}` has no output: it stores to no parameter", source.span)
        given = given_arguments(source, self._fixed).arrays if self._fixed else {}
        trials = len(experiment.patterns)
        arrays = {param: np.broadcast_to(array, (trials, *array.shape)) for param, array in given.items()}
        arrays = {param: nearest(array, param.dtype) for param, array in (arrays | experiment.inputs).items()}
        params = self._parameters(experiment, given)

        def answer(trial: int, is_wide: bool) -> Arrays:
            arguments = [self._argument(each, experiment, arrays, trial, is_wide) for each in params]
            try:
                return _outputs(self._call(arguments), experiment, outputs)
            except Diagnostic as finding:
                finding.trial = trial
                raise

        # Where a NaN goes, as in a maximum, is a matter of convention.
        drawn = [array.reshape(trials, -1) for param, array in arrays.items() if param not in given]
        usable = [trial for trial in range(trials) if all(np.isfinite(each[trial]).all() for each in drawn)]
        if not (answers := {trial: answer(trial, is_wide=False) for trial in usable}):
            return
        outputs = [param for param in answers[usable[0]] if param not in run.unsettled]
        got = {param: _contents(run.expected[param], arrays.get(param)) for param in outputs}
        allowance = Questions(experiment, self._tolerance).rounding(frozenset(outputs))
        found = {param: _compared(param, got[param], answers) for param in outputs}

        # In the kernel's types the reference itself may round badly, or overflow. It gets a second chance.
        is_doubted = [~each.is_judged | (each.error > allowance.allowed[param]) for param, each in found.items()]
        with suppress(UsageError, Diagnostic):  # it need not take float64
            wide = {trial: answer(trial, is_wide=True) for trial in usable if any(x[trial].any() for x in is_doubted)}
            found = {param: _nearer(each, _compared(param, got[param], wide)) for param, each in found.items()}

        excused = {param: _excused(found[param], got[param], param in run.unordered) for param in outputs}
        errors = {param: np.where(each.is_judged & ~excused[param], each.error, 0) for param, each in found.items()}
        trial = allowance.first_wrong(errors)
        self._errors = summary(errors, allowance.allowed).joined(self._errors or Errors())
        if trial is not None:
            self._wanted = {param.name: each.wanted[trial] for param, each in found.items()}
            param = next(each for each in outputs if (errors[each][trial] > allowance.allowed[each][trial]).any())
            raise _mismatch(source, param, got[param], found[param], errors[param], allowance.allowed[param], trial)
        still_open = self._open.setdefault(tuple(experiment.scalars.values()), {})
        for param, (_, error, is_judged) in found.items():
            bound = allowance.allowed[param]
            is_told = is_judged & (error <= bound) & (np.isfinite(bound) | (error == 0))
            still_open[param] = np.asarray(~is_told.any(axis=0) & still_open.get(param, True))

    def _parameters(self, experiment: Experiment, given: Arrays) -> list[Var | Buffer]:
        """Return the inputs. Sizes, and outputs whose first contents are given, count if the reference has room."""
        source = experiment.source
        in_shapes = {var for param in source.buffer_params for size in param.layout for var in size.uses}
        stored, is_read = experiment.reference.expected, input_params(source)
        inputs = [
            each
            for each in source.params
            if (each in experiment.scalars if isinstance(each, Var) else each not in stored)
            or (each in experiment.inputs and (experiment.is_drawn or each in is_read))
        ]
        plain = [each for each in inputs if each not in in_shapes]
        for chosen in (plain, inputs):
            for extra in ({}, given):
                if _takes(self._run, len(params := [x for x in source.params if x in chosen or x in extra])):
                    return params
        names = ", ".join(f"`{each.name}`" for each in plain)
        message = f"the reference takes {inspect.signature(self._run)}, but the kernel has {count(len(plain), 'input')}"
        finding = Diagnostic("mismatch", f"{message}: {names}".removesuffix(": "), source.span)
        finding.notes += [f"`{each.name}` is read before it is written" for each in plain if each in stored]
        finding.help = "an input is a parameter that is read before it is written, or is never written"
        raise finding

    def _argument(self, param: Var | Buffer, experiment: Experiment, arrays: Arrays, trial: int, is_wide: bool) -> Any:
        if isinstance(param, Var):
            return convert(np.array([experiment.scalars[param]]), param.dtype).item()
        if param in arrays:
            array = arrays[param][trial, ...]
        else:  # the kernel never reads it
            array = np.zeros(shape_of(experiment.source, param, experiment.scalars), register_type(param.dtype))
        is_widened = is_wide and param.dtype.is_float
        return self._passed_as(
            array.astype(np.float64) if is_widened else array, "" if is_widened else param.dtype.name
        )

    def _call(self, arguments: Sequence[object]) -> object:
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                return self._run(*arguments)
        except (Exception, SystemExit) as error:
            file = getattr(getattr(self._run, "__code__", None), "co_filename", "")
            raise UsageError(user_failure("the reference", file, error).message) from error


def _takes(function: Callable[..., object], arguments: int) -> bool:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # a builtin, which will speak for itself
        return True
    try:
        signature.bind(*range(arguments))
    except TypeError:
        return False
    return True


def _tensor(array: Array, dtype: str) -> Any:
    """NumPy holds bfloat16 and float8 as float32."""
    try:
        import torch
    except ImportError as error:
        raise UsageError(f"the reference is to get tensors, but PyTorch cannot be imported: {error}") from None
    tensor = torch.from_numpy(array.copy())
    return tensor.to(getattr(torch, dtype, tensor.dtype)) if tensor.is_floating_point() else tensor


def _outputs(returned: object, experiment: Experiment, params: Sequence[Buffer]) -> Arrays:
    """Pair what the reference returned with the outputs. Those for which it gives None are left out."""
    source, names = experiment.source, [param.name for param in params]
    if isinstance(returned, list) and len(params) == 1 and all(map(np.isscalar, returned)):
        returned = (returned,)
    if isinstance(returned, Mapping):
        values, what = [returned.get(name) for name in names], ", ".join(f"`{key}`" for key in returned)
        fits = returned.keys() == set(names)
    else:
        values = list(returned) if isinstance(returned, (tuple, list)) else [returned]
        fits, what = len(values) == len(params), count(len(values), "value")
    if not fits or all(value is None for value in values):
        own = f"{count(len(params), 'output')}: {', '.join(f'`{name}`' for name in names)}"
        message = f"the reference returns {(what or 'nothing') if not fits else None}, but the kernel has {own}"
        advice = "return them in order or by name, with None for one that is only a workspace"
        raise Diagnostic("mismatch", message, source.span, help=advice)
    pairs = zip(params, values, strict=True)
    return {param: _output(value, experiment, param) for param, value in pairs if value is not None}


def _output(value: Any, experiment: Experiment, param: Buffer) -> Array:
    """Integers wrap as the kernel's do. Dimensions of 1 may come and go."""
    shape, place = experiment.reference.expected[param].value.shape[1:], last_store(experiment.source, param)
    if hasattr(value, "detach"):  # a tensor
        value = (value.double() if value.is_floating_point() else value).detach().cpu().numpy()
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biu" or param.dtype.is_float:
            array = array.astype(np.float64, casting="same_kind")
        elif not param.dtype.is_bool:
            array = convert(array, param.dtype)
    except (TypeError, ValueError):
        kind = getattr(value, "dtype", type(value).__name__)
        message = f"for `{param.name}` the reference returns {kind}, and not an array of real numbers"
        raise Diagnostic("mismatch", message, place) from None
    if [size for size in array.shape if size != 1] != [size for size in shape if size != 1]:
        message = f"`{param.name}` has the shape {shape}, but the reference gives {array.shape}"
        raise Diagnostic("mismatch", message, place)
    return array.reshape(shape).copy()


def _contents(result: Expected, first: Array | None) -> Contents:
    """What the kernel leaves alone keeps its `first` contents, if it has any."""
    if first is None:
        return Contents(result.value, ~result.is_written)
    return Contents(np.where(result.is_written, result.value, first), np.zeros(first.shape, np.bool_))


def _compared(param: Buffer, got: Contents, answers: Mapping[int, Arrays]) -> _Comparison:
    """An element is judged where the reference is finite, or has the kernel's own infinity."""
    known = {trial: each[param] for trial, each in answers.items() if param in each}
    dtype = np.result_type(*(each.dtype for each in known.values())) if known else got.values.dtype
    wanted, is_known = np.zeros(got.values.shape, dtype), np.zeros(got.values.shape, np.bool_)
    for trial, array in known.items():
        wanted[trial], is_known[trial] = array, True
    error = Expected(wanted, is_known, is_input=False).distance(got)
    return _Comparison(wanted, error, is_known & (np.isfinite(wanted) | (np.isinf(wanted) & (error == 0))))


def _nearer(first: _Comparison, second: _Comparison) -> _Comparison:
    is_better = second.is_judged & (~first.is_judged | (second.error <= first.error))
    return _Comparison(*(np.where(is_better, new, old) for old, new in zip(first, second, strict=True)))


def _excused(found: _Comparison, got: Contents, is_unordered: bool) -> Array:
    """Mark the trials in which a difference shows nothing: an overflow in the reference may spoil other elements."""
    is_broken = ~found.is_judged & np.isfinite(got.values)
    return np.asarray(is_broken.any(axis=tuple(range(1, is_broken.ndim)), keepdims=True) | is_unordered)


def _mismatch(
    source: Function, param: Buffer, got: Contents, found: _Comparison, errors: Array, allowed: Array, trial: int
) -> Diagnostic:
    error, bound = np.asarray(errors[trial]), np.asarray(allowed[trial])
    wrong, own = np.asarray(error > bound), Contents(*(array[trial] for array in got))
    want = Expected(found.wanted, np.ones(errors.shape, np.bool_), is_input=False).at(trial)
    finding = mismatch(param, own, want, wrong, last_store(source, param))
    finding.message = finding.message.replace("should be", "the reference gives")
    if bound[wrong][0] and np.isfinite(error[wrong][0]):
        finding.message += f", to within {bound[wrong][0]:.2g}"
    if own.unwritten[wrong][0]:
        finding.help = f"if the kernel is meant to keep what `{param.name}` holds, give that among the inputs"
    finding.trial = trial
    return finding
