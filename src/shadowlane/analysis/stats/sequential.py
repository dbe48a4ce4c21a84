"""May we stop for success? One-sided group-sequential tests with Lan-DeMets spending.

Futility is non-binding, so it has no part in the boundaries. A two-sided test is two of these.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtri, ndtri_exp

from shadowlane.analysis.stats.crossing import Look as Look
from shadowlane.analysis.stats.crossing import crossing_chance, crossing_chance_above, step_to
from shadowlane.analysis.stats.results import Estimate, Interval

Spending = Literal["quadratic", "obrien-fleming", "pocock"]

# Below this, a look's share of alpha is spent as if no look had come before, which errs on the safe side.
_LOG_NEGLIGIBLE = math.log(1e-100)


@dataclass(frozen=True, slots=True)
class AdjustedEstimate:
    value: float  # as likely to be above the truth as below it
    interval: Interval
    p_value: float  # one-sided

    def negated(self) -> "AdjustedEstimate":
        return AdjustedEstimate(-self.value, self.interval.negated(), self.p_value)


def log_alpha_spent(information: float, alpha: float, spending: Spending) -> float:
    """In logs, because O'Brien-Fleming spends less than the smallest float at a very early look."""
    t = min(information, 1.0)
    match spending:
        case "quadratic":
            return math.log(alpha) + 2 * math.log(t)
        case "obrien-fleming":
            return math.log(2) + float(log_ndtr(ndtri(alpha / 2) / math.sqrt(t)))
        case "pocock":
            return math.log(alpha * math.log1p((math.e - 1) * t))
    raise ValueError(f"unknown spending function {spending!r}")


def next_look(
    earlier: Sequence[Look],
    information: float,
    *,
    alpha: float = 0.025,
    spending: Spending = "quadratic",
    final: bool = False,
) -> Look:
    """The boundary at the information actually reached, given the looks already taken.

    A look that is `final`, or at full information, spends all that is left; none may follow it.
    """
    if not 0 < alpha < 0.5:
        raise ValueError("a one-sided alpha must lie between 0 and 0.5")
    before = earlier[-1].information if earlier else 0.0
    if earlier and earlier[-1].final:
        raise ValueError("the last look has been taken")
    if information <= 0 or information < before or (information == before and not final):
        raise ValueError("a look needs more information than the one before")
    final = final or information >= 1
    log_total = log_alpha_spent(1.0 if final else information, alpha, spending)
    if not earlier:
        return Look(information, -float(ndtri_exp(log_total)), final)

    unspent = -math.expm1(log_alpha_spent(before, alpha, spending) - log_total)
    log_share = log_total + math.log(max(unspent, 1e-16))
    # The boundary lies between those of single tests at the total spent and at this look's share.
    lowest, highest = -float(ndtri_exp(log_total)), -float(ndtri_exp(log_share))
    if log_share < _LOG_NEGLIGIBLE:
        return Look(information, highest, final)
    chance, share = step_to(tuple(earlier), information).first_crossing(), math.exp(log_share)
    boundary = brentq(lambda z: chance(z) / share - 1, lowest - 1, highest + 1, xtol=1e-8)
    return Look(information, float(boundary), final)


def looks_at(
    information: Sequence[float],
    *,
    alpha: float = 0.025,
    spending: Spending = "quadratic",
    final: bool = False,
) -> tuple[Look, ...]:
    """The boundaries at each of these information times; `final` speaks of the last one."""
    looks: list[Look] = []
    for number, t in enumerate(information, 1):
        is_final = final and number == len(information)
        looks.append(next_look(looks, t, alpha=alpha, spending=spending, final=is_final))
    return tuple(looks)


@lru_cache(maxsize=256)
def planned_looks(count: int, *, alpha: float = 0.025, spending: Spending = "quadratic") -> tuple[Look, ...]:
    """Equally spaced looks. One look is the fixed-horizon test."""
    if count < 1:
        raise ValueError("a plan needs at least one look")
    return looks_at([number / count for number in range(1, count + 1)], alpha=alpha, spending=spending)


def power_at(looks: Sequence[Look], drift: float) -> float:
    """The chance of a win at some look. `drift` is the true effect over its SE at full information."""
    return crossing_chance(tuple(looks))(drift)


def drift_for_power(looks: Sequence[Look], power: float = 0.8) -> float:
    """Times the SE at full information, this is the design's minimum detectable effect."""
    if not 0 < power < 1:
        raise ValueError("power must lie between 0 and 1")
    return _drift_with_chance(crossing_chance(tuple(looks)), power, looks)


def expected_information(looks: Sequence[Look], drift: float) -> float:
    """The mean information at which the test ends, if it stops early only for a win."""
    saved = sum(
        power_at(looks[:taken], drift) * (looks[taken].information - looks[taken - 1].information)
        for taken in range(1, len(looks))
    )
    return looks[-1].information - saved


def adjusted_estimate(
    estimate: Estimate,
    looks: Sequence[Look],
    *,
    null: float = 0.0,
    level: float = 0.95,
    futility: Sequence[float] = (),
) -> AdjustedEstimate:
    """The median-unbiased effect of a test that ended at the last of `looks`, with its interval.

    Outcomes are ordered stagewise: an earlier win is more extreme than any later result. `null` is the
    effect that the boundaries were testing against: minus the margin, for non-inferiority. `futility` gives,
    for each earlier look, the z below which the test would have been given up.
    """
    information = looks[-1].information
    observed = (*looks[:-1], Look(information, (estimate.value - null) / estimate.se))
    as_extreme = crossing_chance_above(observed, futility) if futility else crossing_chance(observed)
    low, median, high = (
        null
        + _drift_with_chance(as_extreme, chance, observed, futility) * math.sqrt(information) * estimate.se
        for chance in ((1 - level) / 2, 0.5, (1 + level) / 2)
    )
    return AdjustedEstimate(median, Interval(low, high), as_extreme(0.0))


def _drift_with_chance(
    chance_at: Callable[[float], float], chance: float, looks: Sequence[Look], floors: Sequence[float] = ()
) -> float:
    def drift_that_centres(offset: float) -> float:
        return min((look.boundary + offset) / math.sqrt(look.information) for look in looks)

    # No single look crosses more often than all together, nor all together more often than their sum.
    lowest = drift_that_centres(float(ndtri(chance / len(looks))) - 0.1)
    highest = drift_that_centres(float(ndtri(chance)) + 0.1)
    if floors:  # a path must also clear each of them on its way
        clear = 0.1 - float(ndtri((1 - chance) / len(looks)))
        hurdles = zip((*floors, looks[-1].boundary), looks, strict=True)
        highest = max((hurdle + clear) / math.sqrt(look.information) for hurdle, look in hurdles)
    return float(brentq(lambda drift: chance_at(drift) - chance, lowest, highest, xtol=1e-9))
