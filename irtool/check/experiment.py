"""One set of sizes with its trials, what the source means on them, and the running of a stage on the same inputs."""

from collections.abc import Mapping
from math import prod
from typing import TypeAlias

import numpy as np

from irtool.analysis.accesses import written
from irtool.check.compare import Arrays, Expected
from irtool.check.matching import Match, match_arguments
from irtool.check.observers import Drawn
from irtool.check.patterns import LARGE, MIXED_SCALES
from irtool.check.reference import run_source
from irtool.check.runners import Runner, alone, interpreter
from irtool.check.sampling import Sample
from irtool.check.trials import Trials
from irtool.diagnostics import Diagnostic, Span, count
from irtool.interp.arithmetic import WIDE, Arithmetic
from irtool.interp.budget import WHILE_SHARE, TooLarge
from irtool.interp.interpreter import Contents, Options
from irtool.interp.numerics import nearest
from irtool.ir.nodes import Buffer, Function
from irtool.ir.traverse import targets, walk
from irtool.ir.types import ceil_div
from irtool.runtime.arguments import Arguments, shape_of
from irtool.runtime.backends import MAX_WORK
from irtool.target.devices import Target

Outputs: TypeAlias = dict[Buffer, Contents]
"""A stage's buffers, by the source's parameters and in their shapes."""


class Experiment:
    """`rejection` is where and why the source cannot take its inputs, if that is so of every trial.

    With a `part`, only that sample of each function runs.
    """

    def __init__(
        self,
        source: Function,
        arguments: Arguments,
        trials: Trials,
        target: Target,
        drawn: Drawn | None = None,
        max_work: int = MAX_WORK,
        part: Sample | None = None,
        arithmetic: Arithmetic = WIDE,
    ) -> None:
        self.source, self.target, self.is_drawn = source, target, drawn is not None
        self.scalars, _, self.chosen = arguments
        self.part, self.declared = part, Options(max_work, sample=part.blocks if part else None)
        self.options = self.declared._replace(arithmetic=arithmetic, on_target=False, judges_races=False)
        self.elements = sum(prod(shape_of(source, param, self.scalars)) for param in source.buffer_params)
        self.reference = run_source(
            source, target, self.scalars, trials.arrays, len(trials.patterns), drawn, self.options
        )
        if part:
            self.reference.expected.update({param: part.kept(each) for param, each in self.reference.expected.items()})
        _, kept, dropped, inputs, *_ = self.reference
        self.rejection = None if kept else dropped[0]
        chosen = kept if kept and dropped else slice(None)
        self.patterns: list[str] = np.array(trials.patterns)[chosen].tolist()
        self.inputs = {param: array[chosen] for param, array in trials.arrays.items() if param in inputs}
        self.expected = dict(self.reference.expected)
        for want in self.expected.values():
            want.may_overflow = np.isin(self.patterns, (LARGE, MIXED_SCALES))
        self._matches: dict[Function, tuple[Match, dict[Buffer, Buffer]]] = {}

    def _match(self, stage: Function) -> tuple[Match, dict[Buffer, Buffer]]:
        if stage not in self._matches:
            match, stored, outputs = match_arguments(self.source, self.scalars, stage), written(stage.body), {}
            for param, (own, _) in match.params.items():
                is_output = param in self.reference.expected or (own in stored and not self.part)
                if is_output and param not in self.reference.unsettled:
                    outputs[param] = own
                    self.expected[param] = self.expected.get(param) or self._untouched(param)
            self._matches[stage] = match, outputs
        return self._matches[stage]

    def _untouched(self, param: Buffer) -> Expected:
        shape, given = (len(self.patterns), *shape_of(self.source, param, self.scalars)), self.inputs.get(param)
        values = np.zeros(shape) if given is None else nearest(given, param.dtype)
        return Expected(values, np.zeros(shape, np.bool_), given is not None)

    def outputs(self, stage: Function) -> dict[Buffer, Buffer]:
        """Return the source's parameters that are to be compared, each with the stage's own."""
        return self._match(stage)[1]

    def _run(self, stage: Function, runner: Runner, trials: slice | list[int]) -> tuple[Outputs, list[Diagnostic]]:
        (match, compared), taken = self._match(stage), len(np.array(self.patterns)[trials])
        arrays = {
            own: self.inputs[param][trials].reshape(taken, *shape)
            for param, (own, shape) in match.params.items()
            if param in self.inputs
        }
        outcome, outputs = runner.run(stage, match.scalars, arrays, taken), {}
        for param, own in compared.items():
            got, want = outcome.contents[own], self.expected[param]
            got = self.part.of_stage(stage, got, want) if self.part else got
            outputs[param] = Contents(*(array.reshape(taken, *want.value.shape[1:]) for array in got))
        return outputs, outcome.warnings

    def run(self, stage: Function, runner: Runner) -> tuple[Outputs, list[Diagnostic]]:
        """Return a stage's outputs and warnings, or raise its fault."""
        taken = min(len(self.patterns), runner.most or len(self.patterns))
        try:
            got, warnings = self._run(stage, runner, slice(taken))
        except Diagnostic as fault:
            raise alone(fault, taken, lambda trial: self._run(stage, runner, [trial])) from None
        for warning in warnings:
            warning.times = ceil_div(warning.times, taken)
        return got, warnings

    def values(self, stage: Function, options: Options, trials: slice | list[int] = slice(None)) -> Outputs:
        return self._run(stage, interpreter(self.target, options), trials)[0]

    def sample(
        self, function: Function, centres: Mapping[Buffer, Expected], arithmetic: Arithmetic, trials: list[int]
    ) -> Arrays:
        """Return how far another arithmetic moves some outputs. Where it leads into a fault, they may be anything."""
        work = min(self.options.max_work, WHILE_SHARE * (4 * self.reference.work + (1 << 22)))
        chosen = trials if len(trials) < len(self.patterns) else slice(None)
        try:
            got = self.values(function, self.options._replace(arithmetic=arithmetic, max_work=work), chosen)
        except TooLarge:
            return {}
        except Diagnostic as fault:
            moved = {param: np.zeros((len(trials), *centre.value.shape[1:])) for param, centre in centres.items()}
            for each in moved.values():
                each[fault.trial] = np.inf
            return moved
        return {param: centre.at(chosen).distance(got[param]) for param, centre in centres.items() if param in got}

    def warnings(self) -> list[Diagnostic]:
        found, dropped = [], list(self.reference.dropped.values())
        for span, reason in dict.fromkeys(dropped):
            patterns = count(dropped.count((span, reason)), "trial")
            found.append(Diagnostic("illegal", f"{patterns} had to be left out, since {reason}", span, is_warning=True))
        for block in self.reference.empty:
            sizes = ", ".join(f"{var.name}={value}" for var, value in self.scalars.items() if var.dtype.is_int)
            message = f"at {sizes}, this reduction has no element: its T.init() may run or not"
            note = "its outputs, and what is computed from them, are not compared at those sizes"
            found.append(warning := Diagnostic("uninitialized", message, block.span, is_warning=True))
            warning.notes.append(note)
        if not self.options.arithmetic.is_wide:
            message = "this function runs only in its declared types, so it cannot be compared in wide arithmetic"
            found.append(Diagnostic("limit", message, self.source.span, is_warning=True))
        for param, want in () if self.reference.empty else self.reference.expected.items():
            if missing := int((~want.is_written.max(axis=0)).sum()) * (param not in self.inputs):
                elements = count(want.value[0].size, "element")
                message = f"{missing:,} of the {elements} of `{param.name}` are never written"
                found.append(Diagnostic("uninitialized", message, last_store(self.source, param), is_warning=True))
        return found


def last_store(function: Function, param: Buffer) -> Span | None:
    stores = [target for stmt in walk(function.body) for target in targets(stmt) if target.buffer.storage is param]
    return (stores and stores[-1].span) or function.span
