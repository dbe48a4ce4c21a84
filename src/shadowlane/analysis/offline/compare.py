"""`compare`: two versions' scores on the same cases, as a gate for CI."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from shadowlane.analysis.offline import BadInput
from shadowlane.analysis.offline.cases import Cases, Layout, read_cases
from shadowlane.analysis.stats.missing import effect_bounds, mean_bounds
from shadowlane.analysis.stats.moments import Moments
from shadowlane.analysis.stats.paired import (
    PairedEffect,
    cluster_bootstrap_interval,
    clustered_mcnemar_p_value,
    mcnemar_p_value,
    paired_effect,
    pass_hat_k,
)
from shadowlane.analysis.stats.rates import effective_rate, wilson_interval
from shadowlane.analysis.stats.results import Interval, NoResult

Verdict = Literal["improved", "regressed", "underpowered", "no_difference"]

MAX_K = 8
MAX_P0_LISTED = 100


@dataclass(frozen=True)
class Side:
    mean: float
    ci: Interval | None  # Wilson's, for scores that are pass or fail
    pass_hat_k: dict[int, float]
    unscored_cases: int


@dataclass(frozen=True)
class Changes:
    """Of cases that are scored pass or fail."""

    worse: int
    better: int
    mcnemar_p_value: float
    clustered_p_value: float


@dataclass(frozen=True)
class P0Failure:
    case: str
    base_passes: int
    base_trials: int
    cand_passes: int
    cand_trials: int


@dataclass(frozen=True)
class P0Check:
    cases: int
    newly_failing: int
    failures: list[P0Failure]


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    summary: str
    diff: float
    se: float
    ci: Interval
    p_value: float | None
    mde: float
    detects_nothing: bool  # `mde` is more than the pass rate could move
    mde_target: float
    alpha: float
    cases: int
    clusters: int
    unpaired_cases: int
    bounds: Interval | None  # of the difference, whatever the unpaired cases would have scored
    bootstrap_ci: Interval | None
    base: Side
    cand: Side
    changes: Changes | None
    p0: P0Check


def compare(path: Path, layout: Layout, *, mde_target: float = 0.03, alpha: float = 0.05) -> Comparison:
    return compare_cases(read_cases(path, layout), mde_target, alpha, layout.lower_is_better)


def compare_cases(cases: Cases, mde_target: float, alpha: float, lower_is_better: bool = False) -> Comparison:
    pairs = cases.frame.drop_nulls(["base", "cand"])
    if pairs.is_empty():
        raise BadInput(
            "no case has both scores; if a case's scores are on separate rows, name it with --case"
        )
    base, cand, clusters = (pairs[column].to_numpy() for column in ("base", "cand", "cluster"))
    level = 1 - alpha
    result = paired_effect(base, cand, clusters, level)
    if isinstance(result, NoResult):
        raise BadInput(result.reason)

    unpaired = cases.frame.height - pairs.height
    bounds = _bounds(cases) if unpaired else None
    p0 = _check_p0(cases)
    # No change in a rate can be larger than its distance from the further of its limits.
    room = float(max(base.mean(), 1 - base.mean())) if cases.is_binary else math.inf
    verdict, summary = _verdict(result, bounds, p0, mde_target, lower_is_better, room)
    bootstrap = cluster_bootstrap_interval(cand - base, clusters, level)
    changes = None
    if cases.is_binary:
        signs = np.sign(base - cand if lower_is_better else cand - base)
        worse, better = int((signs < 0).sum()), int((signs > 0).sum())
        changes = Changes(
            worse, better, mcnemar_p_value(worse, better), clustered_mcnemar_p_value(signs, clusters)
        )
    return Comparison(
        verdict=verdict,
        summary=summary,
        diff=result.difference,
        se=result.se,
        ci=result.interval,
        p_value=result.p_value,
        mde=result.mde,
        detects_nothing=result.mde > room,
        mde_target=mde_target,
        alpha=alpha,
        cases=pairs.height,
        clusters=result.clusters,
        unpaired_cases=unpaired,
        bounds=bounds,
        bootstrap_ci=None if isinstance(bootstrap, NoResult) else bootstrap,
        base=side_of("base", cases, pairs, level),
        cand=side_of("cand", cases, pairs, level),
        changes=changes,
        p0=p0,
    )


def _verdict(
    result: PairedEffect,
    bounds: Interval | None,
    p0: P0Check,
    target: float,
    lower_is_better: bool,
    room: float,
) -> tuple[Verdict, str]:
    gain = result.interval.negated() if lower_is_better else result.interval
    worst_gain = math.inf if bounds is None else -bounds.high if lower_is_better else bounds.low
    unscored = (
        "Underpowered: the cases that lack a score could hide a regression. Score them and compare again."
    )
    if p0.newly_failing:
        return "regressed", f"Regressed: {p0.newly_failing:,} of {p0.cases:,} P0 cases newly failed."
    if gain.high < 0:
        return "regressed", f"Regressed: the candidate is worse by {abs(result.difference):.3g}."
    if gain.low > 0:
        if worst_gain < 0:
            return "underpowered", unscored
        return "improved", f"Improved: the candidate is better by {abs(result.difference):.3g}."
    if result.mde > target:
        reach = f"can detect a change of {result.mde:.3g}"
        if result.mde > room:
            reach = "are too few to reliably detect any change in the pass rate"
        return "underpowered", (
            f"Underpowered: {result.clusters:,} clusters {reach}; "
            f"detecting {target:g} takes about {result.clusters_needed(target):,}."
        )
    if worst_gain < -target:
        return "underpowered", unscored
    return "no_difference", f"No difference: a change of {result.mde:.3g} would most likely have shown."


def _bounds(cases: Cases) -> Interval:
    base, cand = (
        mean_bounds(float(scores.sum()), scores.count(), len(scores), cases.scale)
        for scores in cases.frame.select("base", "cand")
    )
    return effect_bounds(base, cand)


def _check_p0(cases: Cases) -> P0Check:
    """A case newly fails if it always passed and no longer does, or sometimes passed and now never does.

    So a case that the candidate has no score for fails: a crash must not get through the gate.
    """
    p0 = cases.frame.filter("p0")
    always = {side: pl.col(f"{side}_passes") == pl.col(f"{side}_trials") for side in ("base", "cand")}
    failing = p0.filter(
        pl.col("base_passes") > 0, (pl.col("cand_passes") == 0) | always["base"] & ~always["cand"]
    )
    listed = failing.select("name", "base_passes", "base_trials", "cand_passes", "cand_trials").head(
        MAX_P0_LISTED
    )
    failures = [P0Failure(f"{cases.name_prefix}{name}", *counts) for name, *counts in listed.rows()]
    return P0Check(p0.height, failing.height, failures)


def side_of(side: str, cases: Cases, pairs: pl.DataFrame, level: float) -> Side:
    moments = Moments.of_rows(pairs["cluster"].to_numpy(), pairs[side].to_numpy())
    passes, trials = pairs[f"{side}_passes"].to_numpy(), pairs[f"{side}_trials"].to_numpy()
    ks = range(1, min(int(trials.min()), MAX_K) + 1) if cases.has_pass_mark else ()
    return Side(
        moments.mean,
        wilson_interval(effective_rate(moments), level) if cases.is_binary else None,
        {k: chance for k in ks if not isinstance(chance := pass_hat_k(passes, trials, k), NoResult)},
        cases.frame[side].null_count(),
    )
