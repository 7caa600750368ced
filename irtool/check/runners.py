"""The ways to run a stage on several trials: in the interpreter, all at once, or on a backend, one at a time."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from irtool.diagnostics import Diagnostic
from irtool.interp.interpreter import Contents, Options, Outcome, interpret
from irtool.interp.numerics import Array
from irtool.interp.program import program_of
from irtool.ir.nodes import Buffer, Function, Var
from irtool.progress import advance
from irtool.runtime.backends import Backend, Job
from irtool.target.devices import Target


class Runner(NamedTuple):
    """`run` takes a function, its arguments and the number of trials, of which it affords `most`, if that is set."""

    run: Callable[[Function, Mapping[Var, float], Mapping[Buffer, Array], int], Outcome]
    most: int | None = None


def alone(fault: Diagnostic, trials: int, run: Callable[[int], object]) -> Diagnostic:
    """Return a fault as its trial shows it by itself, as `irtool run` would."""
    try:
        if trials > 1 and fault.code != "limit":
            run(fault.trial)
    except Diagnostic as own:
        own.trial = fault.trial
        return own
    return fault


def interpreter(target: Target, options: Options) -> Runner:
    def run(function: Function, scalars: Mapping[Var, float], arrays: Mapping[Buffer, Array], trials: int) -> Outcome:
        return interpret(program_of(function), target, scalars, arrays, trials, options)

    return Runner(run)


def on_backend(backend: Backend, target: Target, time_limit: float, most: int | None = None) -> Runner:
    def run(function: Function, scalars: Mapping[Var, float], arrays: Mapping[Buffer, Array], trials: int) -> Outcome:
        results = []
        for trial in range(trials):
            advance(trial / trials)
            try:
                own = {param: array[trial, ...] for param, array in arrays.items()}
                results.append(backend.run(Job(function, target, scalars, own, time_limit)).contents)
            except Diagnostic as fault:
                fault.trial = trial
                raise
        stacked = {param: map(np.stack, zip(*(each[param] for each in results), strict=True)) for param in results[0]}
        return Outcome({param: Contents(*arrays) for param, arrays in stacked.items()}, [])

    return Runner(run, most)
