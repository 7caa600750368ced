"""Compares what a stage computed with what the reference evaluator expects."""

from math import inf
from typing import Final, NamedTuple

import numpy as np

from irtool.diagnostics import Diagnostic, Span, UsageError, count
from irtool.ir.nodes import Buffer
from irtool.sim.numerics import Array, element_name
from irtool.sim.reference.evaluator import Expected
from irtool.sim.simulator import Contents

_MARGIN: Final = 2  # the reference rounds too, and a compiler may regroup a sum outside any reduction


class Tolerance(NamedTuple):
    """If either is given, they take the place of the bounds that the reference works out. Integers stay exact."""

    rtol: float | None = None
    atol: float | None = None

    def validate(self) -> None:
        for name, value in self._asdict().items():
            if value is not None and not 0 <= value < inf:
                raise UsageError(f"--{name} must be a finite number that is not negative, but is {value}")

    def allowed(self, param: Buffer, want: Expected) -> Array:
        if self == Tolerance() or not param.dtype.is_float:
            return want.slack * _MARGIN
        allowed: Array = (self.atol or 0) + (self.rtol or 0) * np.nan_to_num(np.abs(want.value), posinf=0)
        return allowed


class Errors(NamedTuple):
    """The largest error, and the largest share of its tolerance that an element took."""

    largest: float = 0.0
    share: float = 0.0

    def joined(self, other: "Errors") -> "Errors":
        return Errors(*map(max, self, other))


def compare(
    param: Buffer, got: Contents, want: Expected, is_judged: Array, tolerance: Tolerance, span: Span | None
) -> tuple[Errors, Diagnostic | None]:
    """Both have a first axis of trials, of which `is_judged` marks those that count."""
    with np.errstate(all="ignore"):
        allowed = tolerance.allowed(param, want)
        is_judged = is_judged.reshape(-1, *[1] * (want.value.ndim - 1))
        differs = (got.values != want.value) & ((got.values == got.values) | (want.value == want.value))
        is_compared = want.is_written & is_judged & differs & ~got.unwritten & (allowed < np.inf)
        # In floats, a difference of large integers could vanish.
        error = np.maximum(np.abs(got.values - want.value.astype(np.float64, copy=False)), not param.dtype.is_float)
        error = np.where(is_compared, np.where(error == error, error, np.inf), 0)
        errors = Errors(float(error.max(initial=0)), float(np.fmax.reduce(error / allowed, axis=None, initial=0)))
        # What the source leaves alone must keep what it held: its input, or nothing.
        is_spoiled = ~got.unwritten & (differs if want.is_input else True)
        wrong = (error > allowed) | (is_judged & np.where(want.is_written, got.unwritten, is_spoiled))
    if not wrong.any():
        return errors, None

    trial, *_ = at = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
    element = f"`{element_name(param.name, wrong[trial])}`"
    right = _spelled(want.value[at], param)
    if got.unwritten[at]:
        message = f"{element} is never written, but should be {right}"
    elif not want.is_written[at]:
        message = f"{element} is set to {_spelled(got.values[at], param)}, but should be left alone"
    else:
        message = f"{element} is {_spelled(got.values[at], param)}, but should be {right}"
        message += f", to within {allowed[at]:.2g}" * bool(allowed[at])
    label = f"{wrong[trial].sum():,} of its {count(wrong[trial].size, 'element')} came out wrong"
    finding = Diagnostic("mismatch", message, span, label)
    finding.trial = trial
    return errors, finding


def _spelled(value: Array, param: Buffer) -> str:
    return f"{float(value):.{17 if param.dtype.bits == 64 else 8}g}" if param.dtype.is_float else str(value)
