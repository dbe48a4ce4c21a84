"""How many units the plan needs: from what the config expects, then once more from arm-blind data."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from shadowlane.analysis.experiments.comparing import burst_variance, has_few_events
from shadowlane.analysis.experiments.ledger import PlanSize
from shadowlane.analysis.experiments.study import Measure, Study
from shadowlane.analysis.experiments.tally import Summary, Tally
from shadowlane.analysis.stats import sizing
from shadowlane.analysis.stats.anytime import sequence_boundary
from shadowlane.analysis.stats.effects import blind_unit_variance
from shadowlane.analysis.stats.rates import effective_rate
from shadowlane.analysis.stats.results import NoResult
from shadowlane.core.config.experiments import Expectation

# In the smallest arm: before any look, and before a size is taken from the data alone.
LOOK_UNITS = 30
PILOT_UNITS = 100


def planned_size(study: Study) -> PlanSize:
    size = _size(study, [_expected_target(study, measure) for measure in study.tested])
    if study.plan.max_units:
        return replace(size, max_units=study.plan.max_units, source="given")
    if size.primary_units is None:
        pilot = study.units_for(PILOT_UNITS)
        return replace(size, max_units=max(size.max_units, pilot), source="provisional")
    return size


def settled_size(study: Study, planned: PlanSize, matured: Tally) -> PlanSize:
    """Never smaller than planned, and blind to the arms, so that the error rates still hold."""
    if planned.source == "given":
        return planned
    everyone = np.concatenate(matured.arms)
    size = _size(
        study, [_blind_target(study, each, *matured.summaries(each, [everyone])) for each in study.tested]
    )
    if size.max_units > planned.max_units:
        return replace(size, source="re-estimated")
    return replace(planned, source="planned", primary_units=size.primary_units or planned.primary_units)


def _size(study: Study, targets: list[sizing.Target | None]) -> PlanSize:
    plan, least = study.plan, study.units_for(LOOK_UNITS)
    known = [target for target in targets if target]
    if not known:
        return PlanSize(least, "planned", None, None)
    looks = plan.looks if plan.method == "sequential" else 1
    size = sizing.required_units(
        known, sizing.Design(study.weights, plan.alpha, plan.power, looks, plan.spending)
    )
    stretch = _anytime_stretch(study) if plan.method == "anytime" else 1
    primary_units = size.units_alone.get(study.primary.name)
    return PlanSize(
        max(math.ceil(size.max_units * stretch), least),
        "planned",
        size.limiting,
        primary_units and math.ceil(primary_units * stretch),
    )


def _anytime_stretch(study: Study) -> float:
    """The units that a confidence sequence needs where it is tightest, over those of a fixed test."""
    alpha, power = study.alpha(study.primary), float(ndtri(study.plan.power))
    return ((sequence_boundary(1, alpha, 1) + power) / (power - float(ndtri(alpha)))) ** 2


def _expectation(study: Study, measure: Measure) -> Expectation:
    return next((each for each in study.run.spec.guardrails if each.metric == measure.name), study.plan)


def _expected_target(study: Study, measure: Measure) -> sizing.Target | None:
    expected = _expectation(study, measure)
    if expected.sd:
        return _mean_target(study, measure, expected.sd**2 / expected.coverage)
    if measure.is_rate and expected.baseline is not None:
        return _rate_target(study, measure, expected.baseline, expected.coverage)
    if measure.is_rate and measure.role == "guardrail":  # even a flawless rate takes units to prove
        return _rate_target(study, measure, float(measure.sign > 0), expected.coverage)
    return None


def _blind_target(study: Study, measure: Measure, pooled: Summary) -> sizing.Target | None:
    units = pooled.moments.units
    if measure.percentile:
        return _mean_target(study, measure, pooled.quantile.se**2 * units) if pooled.quantile else None
    variance = blind_unit_variance(pooled.moments)
    if isinstance(variance, NoResult):
        return None
    if not measure.is_rate:
        return _mean_target(study, measure, variance)
    rate = effective_rate(pooled.moments)
    if has_few_events(rate):
        # No event in a small pilot is no proof that there will be none, unless the config expects that.
        prior = 0.5 if _expectation(study, measure).baseline is None else 0
        value = (rate.events + prior) / (rate.units + 2 * prior)
        return _rate_target(study, measure, value, min(rate.units, pooled.moments.effective_units) / units)
    target = _mean_target(study, measure, variance)
    if target and measure.margin:
        return replace(target, burst_variance=burst_variance(measure, pooled.moments, rate) * units)
    return target


def _mean_target(study: Study, measure: Measure, unit_variance: float) -> sizing.Target | None:
    if not unit_variance:
        return None
    distance = measure.margin or study.plan.mde
    return sizing.mean_target(measure.name, math.sqrt(unit_variance), distance, alpha=study.alpha(measure))


def _rate_target(study: Study, measure: Measure, rate: float, coverage: float) -> sizing.Target:
    """A rate too near its limit to move as far as asked is sized as the nearest one that can."""
    bad_rate, alpha = rate if measure.sign < 0 else 1 - rate, study.alpha(measure)
    if measure.margin:
        bad_rate = min(bad_rate, 0.999 * (1 - measure.margin))
        return sizing.rate_guardrail_target(
            measure.name, bad_rate, measure.margin, coverage=coverage, alpha=alpha
        )
    mde = study.plan.mde
    return sizing.proportion_target(measure.name, max(bad_rate, mde), -mde, coverage=coverage, alpha=alpha)
