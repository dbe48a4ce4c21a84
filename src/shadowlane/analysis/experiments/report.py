"""Puts a decision and its evidence together as a readout."""

import math
from collections.abc import Iterator

import numpy as np

from shadowlane.analysis.experiments import model, sentences, tables
from shadowlane.analysis.experiments.advice import advice
from shadowlane.analysis.experiments.evidence import Attribute, Evidence
from shadowlane.analysis.experiments.looks import matured_by
from shadowlane.analysis.experiments.measuring import View
from shadowlane.analysis.experiments.study import Study
from shadowlane.analysis.experiments.tally import Tally
from shadowlane.analysis.experiments.verdict import Decision
from shadowlane.analysis.experiments.wording import change, listing
from shadowlane.analysis.stats.counting import sum_by


def build_readout(
    name: str,
    study: Study,
    evidence: Evidence,
    attributes: dict[str, Attribute],
    decision: Decision,
    progress: model.Forecast,
    quality: model.DataQuality,
    now: float,
) -> model.Readout:
    run, split, tally = study.run, decision.checks.split, decision.so_far
    if run.ended_at is not None:
        closed = evidence.exposed_by(run.ended_at - study.plan.window)
        tally = Tally(study, evidence, View.so_far(study, evidence), closed)
    with tally.summing_up(study.measures.values()):
        slices = tables.slice_rows(study, attributes, tally)
    metrics = tables.metric_rows(study, tally, decision.ledger)
    reasons = sentences.reasons(study, evidence, decision, progress, now)
    return model.Readout(
        name=name,
        agent=run.spec.agent,
        unit=run.spec.unit,
        state=run.state,
        exposure=run.exposure,
        verdict=decision.verdict,
        sentence=sentences.sentence(study, decision, reasons[0], slices),
        advice=advice(study, decision, progress, slices),
        reasons=reasons,
        notes=list(_notes(study, decision, progress.units - sum(tally.units), metrics, slices)),
        ship_arms=decision.ship_arms,
        harmed_arms=list(decision.harmed_arms),
        srm=model.Split(
            alarm=decision.ledger.split is not None,
            e_value=split.e_value,
            chi_square=split.chi_square,
            p_value=split.p_value,
        ),
        arms=_arm_rows(study, evidence, decision, now),
        metrics=metrics,
        harm=tables.harm_rows(decision),
        slices=slices,
        looks=tables.look_rows(study, decision.ledger),
        progress=progress,
        quality=quality,
        plan=study.plan.model_dump(mode="json"),
        started_at=None if run.state == "draft" else run.started_at,
        ended_at=run.ended_at,
        stored_through=evidence.stored_through if math.isfinite(evidence.stored_through) else None,
        read_at=now,
    )


def _arm_rows(study: Study, evidence: Evidence, decision: Decision, now: float) -> dict[str, model.ArmRow]:
    during = evidence.during
    turns = sum_by(evidence.arm, len(study.arms), during.so_far.of_units["turns"])
    if during.so_far.turns is not None:  # those after the end were served too
        turns += sum_by(
            evidence.arm[during.thread_unit[during.turns.thread[~during.so_far.turns]]], len(study.arms)
        )
    arm_of_matured = evidence.arm[matured_by(study, evidence, min(now, study.ended_at))]
    verdicts = {
        each.arm: each.verdict if decision.cause == "looks" else "withheld" for each in decision.standings
    }
    if decision.cause == "ended":
        verdicts = dict.fromkeys(verdicts, decision.verdict)
    verdicts |= dict.fromkeys(decision.harmed_arms, "harm")
    return {
        name: model.ArmRow(
            version=arm.version,
            share=arm.weight / sum(study.weights),
            units=decision.checks.units[index],
            turns=int(turns[index]),
            matured_units=int(np.count_nonzero(arm_of_matured == index)),
            verdict=verdicts.get(name),
        )
        for index, (name, arm) in enumerate(study.run.spec.arms.items())
    }


def _notes(
    study: Study,
    decision: Decision,
    left_out: int,
    metrics: list[model.MetricRow],
    slices: list[model.SliceRow],
) -> Iterator[str]:
    if study.run.safety_rollback or decision.harmed_arms:
        yield "A stop for harm or safety comes at a bad moment by design, so the estimates are only descriptive."
    if left_out:
        yield (
            f"{left_out:,} {study.run.spec.unit}s were still in their window when it ended. They are left "
            "out of the estimates in every arm, but not out of the harm checks."
        )
    for piece in slices:
        if piece.regressed and piece.diff is not None:
            yield (
                f"Where {piece.attribute} is {piece.value!r}, {piece.arm} looks worse on {piece.metric}: "
                f"{change(study.measures[piece.metric], piece.diff)} (exploratory)."
            )
    important = [row for row in metrics if row.role in ("primary", "guardrail")]
    for row in important:
        if row.denominator_change:
            yield (
                f"What {row.name} divides by is {abs(row.denominator_change):.0%} "
                f"{'higher' if row.denominator_change > 0 else 'lower'} per {study.run.spec.unit} in "
                f"{row.arm}, so it can improve while users do worse; see turns_per_unit."
            )
    partial = [row for row in metrics if row.missing == "ignore" and row.diff is not None]
    names = [row.name for row in partial if any(share != 1 for share in row.coverage or ())]
    if names:
        yield f"Only those with a value count in {listing(list(dict.fromkeys(names)))}."
