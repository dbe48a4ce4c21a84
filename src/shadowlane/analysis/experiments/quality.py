"""Counts what lies outside the estimates, so that none of it passes unseen."""

import numpy as np
import polars as pl

from shadowlane.analysis.experiments.evidence import Evidence
from shadowlane.analysis.experiments.linking import Links
from shadowlane.analysis.experiments.model import DataQuality
from shadowlane.analysis.experiments.study import Study


def data_quality(study: Study, links: Links, evidence: Evidence) -> DataQuality:
    started, in_plan = study.run.started_at, evidence.during.in_plan.turns
    in_time = pl.col("at").is_between(started, study.ended_at + study.maturing_time)
    unused = links.waiting_outcomes.filter(in_time)
    has_turn = np.zeros(len(evidence.arm), dtype=bool)
    has_turn[evidence.during.thread_unit] = True
    return DataQuality(
        lost_records=evidence.lost_records,
        interrupted_turns=evidence.interrupted_turns,
        unaccounted_workers=evidence.unaccounted_workers,
        no_id_turns=links.outside.count("no_id", study.ended_at),
        degraded_turns=links.outside.count("degraded", study.ended_at) + links.routings["degraded"],
        moved_turns=links.routings["moved"] + links.routings["ended"],
        users_in_two_arms=_users_in_two_arms(links, evidence),
        units_without_turns=int((~has_turn).sum()),
        turns_without_exposure=links.waiting_turns.height,
        late_turns=0 if in_plan is None else int(np.count_nonzero(~in_plan)),
        late_outcomes=sum(int(np.count_nonzero(~each.in_time)) for each in evidence.during.values.values()),
        unmatched_outcomes=_unmatched(links, unused.filter(~pl.col("targeted"), ~pl.col("other_scorer"))),
        targeted_scores=int(unused["targeted"].sum()),
        other_scorer_scores=int(unused["other_scorer"].sum()),
    )


def _users_in_two_arms(links: Links, evidence: Evidence) -> int:
    if links.guests.is_empty():
        return 0
    guests = links.guests.select("user", unit=evidence.during.thread_unit[links.guests["thread"].to_numpy()])
    # A user who is also a unit is in that unit's arm.
    hosts = guests.select("user", unit=links.units.find("id", guests["user"])).drop_nulls()
    seen = pl.concat([guests, hosts])
    seen = seen.select("user", arm=links.units.at("arm", seen["unit"]))
    return int(seen.group_by("user").agg(pl.col("arm").min() != pl.col("arm").max())["arm"].sum())


def _unmatched(links: Links, outcomes: pl.DataFrame) -> int:
    """Those that name nothing that the agent served outside the experiment either."""
    groups = outcomes.select("kind", "subject").group_by("kind")
    return sum(int((~links.outside.has(kind, group["subject"])).sum()) for (kind,), group in groups)
