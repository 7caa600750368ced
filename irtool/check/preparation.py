"""Finds, for one set of sizes, inputs that the source can take, and says which inputs a finding showed on."""

from collections.abc import Mapping
from functools import partial
from typing import Final

import numpy as np

from irtool.analysis.effects import accesses_in
from irtool.analysis.index_parameters import index_params
from irtool.check.experiment import Experiment
from irtool.check.observers import Drawn
from irtool.check.reference import watched
from irtool.check.sampling import Sample
from irtool.check.settings import Settings
from irtool.check.sizes import NoSizes, Sizes
from irtool.check.trials import Draw, Trials, draw_trials, one_trial
from irtool.diagnostics import Diagnostic
from irtool.interp.arithmetic import DECLARED
from irtool.interp.budget import TooLarge
from irtool.interp.numerics import Array
from irtool.interp.program import program_of
from irtool.ir.nodes import Buffer, Function
from irtool.runtime.arguments import Arguments
from irtool.runtime.drawing import input_params
from irtool.target.devices import Target

_REACHES: Final = (1 / 4, 1 / 32, 0)
_WIDTHS: Final = (3 / 4, 2 / 5, 1 / 5)


class Setup:
    """`arguments` and `trials` are the last that were tried. Without `sizes`, the arguments are the user's,
    and only the inputs that those lack are drawn.

    Other compilers take it that signed integers never overflow, so for them the inputs must be narrow enough.
    """

    def __init__(
        self, function: Function, target: Target, sizes: Sizes | None, settings: Settings, is_foreign: bool, draw: Draw
    ) -> None:
        self.function = function
        self.target = target
        self.sizes = sizes
        self.is_foreign = is_foreign
        self.seed, self.count, self.max_work = settings.seed, settings.trials, settings.max_work
        self.draw = draw
        params = {param for param in function.buffer_params if param.name not in (settings.inputs or ())}
        self.indices = {param: use for param, use in index_params(function).items() if param in params}
        has_wide = any(each.dtype.kind == "int" and each.dtype.bits >= 32 for each in params - self.indices.keys())
        draws = sizes or params & input_params(function, if_unused=False)
        self.drawn = Drawn(frozenset(params), frozenset(self.indices), is_foreign and has_wide) if draws else None
        self.arguments = Arguments({}, {}, {})
        self.trials: Trials | None = None
        self.sample: Sample | None = None

    def experiment(self, arguments: Arguments, is_tame: bool = False) -> Experiment:
        """Raise the source's fault, unless other values of its free integers avoid it."""
        self.draw = self.draw._replace(is_tame=is_tame)
        try:
            return self._at(arguments)
        except Diagnostic as fault:
            if fault.code != "out-of-bounds":
                raise
            trials = self.trials
            if other := self._alternative(arguments, fault):
                return other
            self.arguments, self.trials = arguments, trials
            raise fault from None

    def _alternative(self, arguments: Arguments, fault: Diagnostic) -> Experiment | None:
        if not self.sizes:
            return None
        for other in self.sizes.alternatives(arguments):
            try:
                experiment = self._at(other)
            except Diagnostic:
                continue
            if not any(other.scalars[var] for var in self.sizes.free):  # at which the function may do nothing at all
                options = " ".join(f"-D {var.name}=VALUE" for var in self.sizes.free)
                place = "is outside" + fault.message.partition("is outside")[2].partition(",")[0]
                raise NoSizes(f"at all the values above 0 that irtool tried, an index {place}: give {options}")
            return experiment
        return None

    def _at(self, arguments: Arguments) -> Experiment:
        """Draw indices from less of their range while no trial keeps inside, and integers while some overflow."""
        draw, reaches, widths = self.draw, list(_REACHES if self.indices else ()), list(_WIDTHS)
        self.arguments, self.trials = arguments, None
        while True:
            if self.drawn:
                self.trials = draw_trials(self.function, arguments.scalars, self.seed, self.count, draw)
                for param, array in arguments.arrays.items():
                    self.trials.arrays[param][:] = array
            else:
                self.trials = one_trial(arguments)
            experiment = self._experiment(self.trials)
            if self.drawn and experiment.rejection and reaches:
                draw = draw._replace(reach=reaches.pop(0))
            elif experiment.reference.overflows and widths:
                draw = draw._replace(width=widths.pop(0))
            else:
                return experiment

    def _experiment(self, trials: Trials) -> Experiment:
        """A fault counts as the declared types show it. Without rounding, a computed index may be another."""
        attempt = partial(
            Experiment, self.function, self.arguments, trials, self.target, self.drawn, self.max_work, self.sample
        )
        try:
            return attempt()
        except Diagnostic as fault:
            if isinstance(fault, TooLarge) or not program_of(self.function).has_floats:
                raise
        return attempt(DECLARED)

    def is_the_draws(self, race: Diagnostic) -> bool:
        """Tell whether a race in the source is on elements that drawn page tables or offsets choose.

        Real ones may never meet there. A scatter that accumulates is another matter: it is meant to take repeats.
        """
        dataflow, tables = (
            watched(self.function)[1],
            {each for each, use in self.indices.items() if not use.accumulates},
        )
        tables |= {each for each in dataflow.affected(tables) if each.dtype.is_int and each.space != "global"}
        chosen = {
            access.span
            for access in accesses_in(stmt for stmt, _ in dataflow.places)
            if access.buffer.space == "global" and tables & dataflow.sources(*access.indices)
        }
        return all(each.code == "race" and chosen & dict(each.labels).keys() for each in (race, *race.others))

    def describe(self, finding: Diagnostic, arrays: Mapping[Buffer, Array], patterns: list[str]) -> dict[str, Array]:
        """Note on a finding how to repeat it, and return its trial as `--inputs` takes it."""
        own = {param: array[finding.trial] for param, array in arrays.items()}
        if self.drawn:
            source = " ".join([f"--seed {self.seed}", *self.options()])
            finding.notes.append(f"the inputs were {patterns[finding.trial]}, from {source}")
            finding.notes += [
                f"irtool drew repeated indices for `{param.name}`: if yours never repeat, give them with --inputs"
                for param, use in self.indices.items()
                if use.scatters and finding.code in ("race", "mismatch") and param in own
                if len(np.unique(own[param])) < own[param].size
            ]
        scalars = {var.name: np.array(value) for var, value in self.arguments.scalars.items()}
        return scalars | {param.name: array for param, array in own.items()}

    def options(self) -> list[str]:
        return [f"-D {name}={value}" for name, value in self.arguments.chosen.items()]
