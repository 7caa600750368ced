"""The options of a check."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from irtool.check.compare import Tolerance
from irtool.interp.numerics import Array
from irtool.runtime.backends import MAX_WORK, TIME_LIMIT

if TYPE_CHECKING:
    from irtool.check.user_reference import UserReference


class Settings(NamedTuple):
    """Without `inputs`, the trials are drawn from the seed; `trials` says how many, in the place of the default."""

    inputs: Mapping[str, Array] | None = None
    seed: int = 0
    trials: int | None = None
    tolerance: Tolerance = Tolerance()
    backend: str = "sim"
    time_limit: float = TIME_LIMIT
    max_work: int = MAX_WORK
    reference: "UserReference | None" = None
    jobs: int = 1
    """How many processes may share the work."""
    is_one_of_many: bool = False
    """Whether the function is checked with so many others that the check is long, however small it is."""
