"""The rows of a readout: metrics, slices, harm checks and looks."""

from collections.abc import Iterator
from typing import Any, TypeVar

from shadowlane.analysis.experiments import doubts, model
from shadowlane.analysis.experiments.adjusting import adjusted_effect
from shadowlane.analysis.experiments.comparing import Comparison, describe, detectable_effect
from shadowlane.analysis.experiments.evidence import Attribute
from shadowlane.analysis.experiments.ledger import Ledger, MetricTest, TakenLook
from shadowlane.analysis.experiments.study import Measure, Study
from shadowlane.analysis.experiments.tally import Summary, Tally
from shadowlane.analysis.experiments.verdict import Decision
from shadowlane.analysis.stats.fdr import q_values

FALSE_DISCOVERY_RATE = 0.05
# Smaller slices are listed without a test: they are many, and too small for one to be trusted.
_SLICE_UNITS = 30
_DENOMINATOR_Z = 3.29  # two-sided 0.001
_Row = TypeVar("_Row", model.MetricRow, model.SliceRow)


def metric_rows(study: Study, tally: Tally, ledger: Ledger) -> list[model.MetricRow]:
    rows = [
        _metric_row(study, ledger, measure, arm, tally.by_arm(measure)[0], tally.by_arm(measure)[index])
        for measure in study.measures.values()
        for index, arm in enumerate(study.candidates, 1)
    ]
    tested = len(study.tested) * len(study.candidates)
    rows.sort(key=lambda row: study.measures[row.name].margin is None)
    return rows[:tested] + _with_q_values(rows[tested:])


def slice_rows(study: Study, attributes: dict[str, Attribute], tally: Tally) -> list[model.SliceRow]:
    rows = _with_q_values(list(_slices(study, attributes, tally)))
    return [row.model_copy(update={"regressed": _regressed(study, row)}) for row in rows]


def harm_rows(decision: Decision) -> list[model.HarmRow]:
    tests = {(test.metric, test.arm): test for test in (*decision.checks.harms, *decision.ledger.harms)}
    return [
        model.HarmRow(
            metric=test.metric,
            arm=test.arm,
            alarm=test.alarm,
            units=test.units,
            affected=test.affected,
            e_value=test.e_value,
            sequence=test.comparison and model.Difference(**_difference(test.comparison)),
        )
        for test in tests.values()
    ]


def look_rows(study: Study, ledger: Ledger) -> list[model.LookRow]:
    return [
        model.LookRow(
            number=look.number,
            cutoff=look.cutoff,
            information=look.information,
            final=look.final,
            units=dict(zip(study.arms, look.units, strict=True)),
            tests=[_look_test(look, test) for test in look.tests],
        )
        for look in ledger.looks
    ]


def _metric_row(
    study: Study, ledger: Ledger, measure: Measure, arm: str, control: Summary, candidate: Summary
) -> model.MetricRow:
    doubt = doubts.reporting_doubt(measure, arm, control, candidate)
    seen = describe(measure, control, candidate)
    if doubt:
        seen = Comparison(seen.control, seen.candidate, problem=doubt)
    test = None
    if ledger.looks and measure.margin is not None:
        look = ledger.deciding_look(measure.name, arm)
        adjusted = adjusted_effect(study, ledger, arm) if measure.role == "primary" else None
        shown = model.Adjusted(diff=adjusted[0], ci=adjusted[1]) if adjusted else None
        test = _look_test(look, look.test(measure.name, arm), shown)
    return model.MetricRow(
        **_difference(seen),
        name=measure.name,
        arm=arm,
        role=measure.role,
        better="higher" if measure.sign > 0 else "lower",
        unit=measure.unit,
        margin=measure.margin or None,
        p_value=seen.p_value,
        q_value=None,
        relative=seen.relative and seen.relative.value,
        relative_ci=seen.relative and seen.relative.interval(),
        mde=None if doubt else detectable_effect(measure, control, candidate),
        variance_reduction=seen.variance_reduction,
        missing=measure.missing,
        coverage=(_coverage(control), _coverage(candidate)) if measure.missing else None,
        bounds=doubts.missing_bounds(control, candidate),
        doubt=doubt,
        denominator_change=_denominator_change(control, candidate),
        test=test,
    )


def _coverage(summary: Summary) -> float | None:
    return summary.coverage.mean if summary.coverage and summary.coverage.mean_denominator else None


def _denominator_change(control: Summary, candidate: Summary) -> float | None:
    """A rate per turn can improve just because users need more turns."""
    arms = control.moments, candidate.moments
    if any(arm.units < _SLICE_UNITS for arm in arms) or not arms[0].mean_denominator:
        return None
    gap = arms[1].mean_denominator - arms[0].mean_denominator
    moved = gap**2 > _DENOMINATOR_Z**2 * sum(arm.variance_of_mean_denominator for arm in arms)
    return gap / arms[0].mean_denominator if moved else None


def _slices(study: Study, attributes: dict[str, Attribute], tally: Tally) -> Iterator[model.SliceRow]:
    measures = [each for each in study.watched if each.role != "watched" and not each.percentile]
    for name, attribute in attributes.items():
        labels = [attribute.label_of_unit[arm] for arm in tally.arms]
        for code, label in enumerate(attribute.labels):
            arms = [arm.compress(of_arm == code) for arm, of_arm in zip(tally.arms, labels, strict=True)]
            for measure in measures:
                control, *candidates = tally.summaries(measure, arms)
                for arm, candidate in zip(study.candidates, candidates, strict=True):
                    seen = _slice_comparison(measure, arm, control, candidate)
                    yield model.SliceRow(
                        **_difference(seen),
                        attribute=name,
                        value=label,
                        metric=measure.name,
                        arm=arm,
                        units=(control.moments.units, candidate.moments.units),
                        p_value=seen.p_value,
                        q_value=None,
                        regressed=False,
                    )


def _slice_comparison(measure: Measure, arm: str, control: Summary, candidate: Summary) -> Comparison:
    problem = doubts.reporting_doubt(measure, arm, control, candidate)
    if min(control.moments.observed_units, candidate.moments.observed_units) < _SLICE_UNITS:
        problem = f"a slice needs {_SLICE_UNITS} units with data in each arm"
    if problem:
        return Comparison(control.mean, candidate.mean, problem=problem)
    return describe(measure, control, candidate)


def _regressed(study: Study, row: model.SliceRow) -> bool:
    found = row.q_value is not None and row.q_value < FALSE_DISCOVERY_RATE
    return found and study.measures[row.metric].sign * (row.diff or 0) < 0


def _with_q_values(rows: list[_Row]) -> list[_Row]:
    found = iter(q_values([row.p_value for row in rows if row.p_value is not None]))
    return [row if row.p_value is None else row.model_copy(update={"q_value": next(found)}) for row in rows]


def _look_test(look: TakenLook, test: MetricTest, adjusted: model.Adjusted | None = None) -> model.LookTest:
    return model.LookTest(
        **_difference(test.comparison),
        metric=test.metric,
        arm=test.arm,
        look=look.number,
        boundary=test.boundary,
        passed=test.passed,
        doubt=test.doubt,
        adjusted=adjusted,
    )


def _difference(seen: Comparison) -> dict[str, Any]:
    return {
        "control_mean": seen.control,
        "candidate_mean": seen.candidate,
        "diff": seen.diff,
        "se": seen.se,
        "ci": seen.interval,
        "problem": seen.problem,
    }
