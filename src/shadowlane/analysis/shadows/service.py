"""The way in. Call it from a process that lives on: it keeps the pairs it has read, and then reads only new ones."""

import time
from typing import Any

import polars as pl
from sqlalchemy import Connection, Engine

from shadowlane.analysis.shadows import sentences
from shadowlane.analysis.shadows.reading import read_pairs
from shadowlane.analysis.shadows.report import build_readout
from shadowlane.analysis.shadows.scored import paired_scores
from shadowlane.core.config.scorers import Scorer
from shadowlane.core.control import Control, ShadowRun
from shadowlane.core.sql.erasing import erasures

_KEPT_SECONDS = 900
_kept: dict[tuple[object, ...], tuple[pl.DataFrame, float]] = {}


def readout(
    engine: Engine,
    name: str,
    control: Control,
    now: float,
    against: str | None = None,
    scorers: dict[str, Scorer] | None = None,
) -> dict[str, Any]:
    """Pairs with different live versions never mix; `against` chooses one."""
    run = control.shadows.get(name)
    with engine.connect() as connection:
        pairs = _pairs(connection, name)
        if run and not against:
            against = _usual_baseline(control, run, set(pairs["live_version"].unique()))
        floors = {
            other: _pairs(connection, other)
            for other, twin in control.shadows.items()
            if run and (twin.agent, twin.version) == (run.agent, against) and twin.version != run.version
        }
        found = build_readout(connection, name, pairs, against, floors, run.started_at if run else now, now)
        found = found.model_copy(update={"scores": paired_scores(connection, name, against, scorers or {})})
    if run is None:
        words: dict[str, object] = {"sentence": f"`{name}` has not been started."}
    else:
        words = {
            "sentence": sentences.sentence(found, run.version),
            "notes": list(sentences.notes(found, run.version)),
        }
    return found.model_copy(update=words).model_dump()


def _usual_baseline(control: Control, run: ShadowRun, seen: set[str]) -> str:
    """The latest one that has pairs. Once the version has shipped, its pairs with itself come last."""
    baselines = control.agents[run.agent].baselines
    ranked = [version for version in (*reversed(baselines), *sorted(seen)) if version in seen]
    return min(ranked, key=lambda version: version == run.version, default=baselines[-1])


def _pairs(connection: Connection, name: str) -> pl.DataFrame:
    erased = erasures(connection)
    for key, (_, used_at) in list(_kept.items()):
        if key[-1] != erased or used_at < time.monotonic() - _KEPT_SECONDS:
            del _kept[key]
    key = connection.engine.url, name, erased
    pairs = read_pairs(connection, name, _kept[key][0] if key in _kept else None)
    _kept[key] = pairs, time.monotonic()
    return pairs
