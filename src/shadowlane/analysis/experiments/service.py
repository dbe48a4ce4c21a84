"""The way in: readouts, the monitor and forecasts.

Call these from a process that lives on. It keeps what it has read of each experiment, and then reads only
what is new. A long reading goes in steps, so that it holds up nothing else: the monitor returns None after
each, and the others raise `StillReading`.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sqlalchemy import Engine

from shadowlane.analysis.experiments import projection, sentences
from shadowlane.analysis.experiments.evidence import Attribute, Evidence, no_evidence
from shadowlane.analysis.experiments.finding import Finding, StillReading
from shadowlane.analysis.experiments.ledger import Ledger, PlanSize
from shadowlane.analysis.experiments.ledger_store import load_ledger, store_ledger
from shadowlane.analysis.experiments.linking import Links
from shadowlane.analysis.experiments.model import DataQuality, Forecast
from shadowlane.analysis.experiments.quality import data_quality
from shadowlane.analysis.experiments.reading import Reader, has_units, recent_units
from shadowlane.analysis.experiments.report import build_readout
from shadowlane.analysis.experiments.sizing import planned_size
from shadowlane.analysis.experiments.study import Study
from shadowlane.analysis.experiments.timeline import timeline
from shadowlane.analysis.experiments.verdict import advance, decide
from shadowlane.core.control import ExperimentRun

# The monitor keeps running experiments fresh, so it is those that have ended that age out.
_KEPT_SECONDS = 900


class _Kept(NamedTuple):
    reader: Reader
    used_at: float


_readers: dict[tuple[object, ...], _Kept] = {}
_lock = threading.RLock()


@contextmanager
def _alone() -> Iterator[None]:
    """Evidence holds only until the next reading."""
    with _lock:
        yield


@_alone()
def readout(engine: Engine, name: str, run: ExperimentRun, now: float) -> dict[str, Any]:
    """Stores nothing and takes no look."""
    study = _study(run, now)
    evidence, ledger, quality = no_evidence(run.metrics), Ledger(), DataQuality()
    attributes: dict[str, Attribute] = {}
    if run.state != "draft":
        evidence, ledger, links = _read(engine, name, study)
        quality, attributes = data_quality(study, links, evidence), links.attributes.sliced()
    planned = planned_size(study)
    decision = decide(study, planned, evidence, ledger)
    progress = _progress(engine, study, planned, evidence, ledger, now)
    report = build_readout(name, study, evidence, attributes, decision, progress, quality, now)
    return report.model_copy(update={"timeline": timeline(engine, name, run)}).model_dump(mode="json")


@_alone()
def monitor(engine: Engine, name: str, run: ExperimentRun, now: float) -> Finding | None:
    """Takes the looks that are due, and stores them with any alarm."""
    study = Study(run)
    planned = planned_size(study)
    while True:
        try:
            evidence, ledger, _ = _read(engine, name, study)
        except StillReading:
            return None
        decision = advance(study, planned, evidence, ledger, now)
        if store_ledger(engine, name, run, ledger, decision.ledger, now):
            break
    size, pace = decision.ledger.size or planned, projection.enrolment_pace(study, evidence, now)
    progress = projection.project(study, size, evidence, decision.ledger, pace, now)
    reason = sentences.reasons(study, evidence, decision, progress, now)[0]
    sentence = sentences.sentence(study, decision, reason, [])
    complete = study.ended_at <= min(now, evidence.stored_through)
    return Finding(
        decision.verdict,
        sentence,
        decision.harmed_arms,
        progress.enrolment_closed,
        bool(decision.ledger.split),
        complete,
    )


@_alone()
def forecast(engine: Engine, name: str, run: ExperimentRun, now: float) -> dict[str, Any]:
    """The plan's size and its expected end."""
    study, evidence, ledger = _study(run, now), no_evidence(run.metrics), Ledger()
    with engine.connect() as connection:
        resumed = has_units(connection, name)
    if resumed:  # a first start is answered without loading the agent's history
        evidence, ledger, _ = _read(engine, name, study)
    return _progress(engine, study, planned_size(study), evidence, ledger, now).model_dump(mode="json")


def _study(run: ExperimentRun, now: float) -> Study:
    return Study(run.model_copy(update={"started_at": now}) if run.state == "draft" else run)


def _read(engine: Engine, name: str, study: Study) -> tuple[Evidence, Ledger, Links]:
    with engine.connect() as connection:
        key = engine.url, name, study.run.started_at
        # Taken out while it reads, so that a failure leaves nothing half read behind.
        reader = _readers.pop(key).reader if key in _readers else None
        for other in [
            other for other, kept in _readers.items() if kept.used_at < time.monotonic() - _KEPT_SECONDS
        ]:
            del _readers[other]
        if not (reader and reader.follow_changes(connection, study)):
            reader = Reader(name, study)
        evidence = reader.read(connection)
        _readers[key] = _Kept(reader, time.monotonic())
        if evidence is None:
            raise StillReading
        return evidence, load_ledger(connection, name), reader.links


def _progress(
    engine: Engine, study: Study, planned: PlanSize, evidence: Evidence, ledger: Ledger, now: float
) -> Forecast:
    pace = projection.enrolment_pace(study, evidence, now)
    if not len(evidence.arm) and study.run.ended_at is None:
        with engine.connect() as connection:
            units, first = recent_units(connection, study, now - 7 * projection.DAY)
        if units > 1 and first is not None and first < now:
            pace = units / (now - first) * study.run.exposure * study.run.spec.share
    return projection.project(study, ledger.size or planned, evidence, ledger, pace, now)
