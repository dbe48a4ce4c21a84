"""Confidence sequences: intervals for a difference of means that hold however often they are read.

They come from a normal mixture and are asymptotic, so they start only after a burn-in. Use `incidents`
for rare events: it is exact from the first unit.
"""

import math
from functools import lru_cache

from shadowlane.analysis.stats.moments import Moments
from shadowlane.analysis.stats.results import NoResult

BURN_IN_UNITS = 100
MAX_SKEW = 0.15
DEFAULT_TUNED_UNITS = 5000


def sequence_boundary(units: float, alpha: float, tuned_units: float = DEFAULT_TUNED_UNITS) -> float:
    """The z that a true null ever passes on one side with chance `alpha`.

    It is tightest near `tuned_units`, which must be chosen before any data is seen.
    """
    if not (0 < alpha < 0.5 and units > 0 and tuned_units > 0):
        raise ValueError("a sequence needs units, and a one-sided alpha between 0 and 0.5")
    evidence = -2 * math.log(2 * alpha)
    precision = units * (evidence + math.log1p(evidence)) / tuned_units
    return math.sqrt(2 * (1 + 1 / precision) * math.log1p(math.sqrt(1 + precision) / (2 * alpha)))


def burn_in(control: Moments, candidate: Moments, direction: int = 0) -> NoResult | None:
    """Why the difference can't be taken as normal yet, if it can't.

    Give a `direction` (1 or -1) if only a rise, or only a fall, will be acted on. A small arm that has not
    met its own tail errs away from that tail, so a change toward the tail need not wait.
    """
    if min(control.observed_units, candidate.observed_units) < BURN_IN_UNITS:
        return NoResult(f"continuous checks start at {BURN_IN_UNITS} units with data in each arm")
    skew = difference_skewness(control, candidate)
    excess = (-direction * skew if direction else abs(skew)) / MAX_SKEW
    if excess > 1:
        needed = (control.units + candidate.units) * excess**2
        return NoResult(
            f"the metric is too skewed for this uneven split until about {needed:,.0f} units; "
            "equal arms or a cap on the metric would start the check sooner"
        )
    return None


@lru_cache(maxsize=16)  # the burn-in and the interval both ask
def difference_skewness(control: Moments, candidate: Moments) -> float:
    """The skewness of the difference in means if the arms are alike. Equal arms cancel each other's.

    The units' skewness is taken from both arms together, since a small arm has seldom seen its own tail.
    """
    a, b = 1 / control.units, 1 / candidate.units
    return (control + candidate).ratio_skewness * (b - a) / math.sqrt(a + b)
