"""Finds the threads that went wrong, and gathers what is stored of them."""

import operator
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Engine, Row, Select, and_, func, or_, select, true, tuple_

from shadowlane.analysis.exports.choice import Choice
from shadowlane.core import documents
from shadowlane.core.sql.analysis_tables import outcomes
from shadowlane.core.sql.inspection import distinct
from shadowlane.core.sql.scoring_tables import scores, transcripts
from shadowlane.core.sql.tables import catalogs, pairs, pins, turns

PAGE = 50
MAX_PER_REASON = 10_000
_MAX_TURNS = 100
_TESTS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
Json = dict[str, Any]


class _Chosen(NamedTuple):
    agent: str
    thread: str | None
    turn: str
    """The last that the case needs."""
    started_at: float
    source: str
    why: str


def threads(engine: Engine, choice: Choice) -> Json:
    """A page of them, the newest first."""
    chosen: dict[tuple[str, str], _Chosen] = {}
    with engine.connect() as connection:
        # Named in each query of `pairs`, so that its index on (shadow, turn) is used.
        any_shadow = pairs.c.shadow.in_(list(distinct(connection, pairs.c.shadow)))
        for source, why, query in _reasons(choice, any_shadow):
            if choice.agent:
                query = query.where(turns.c.agent == choice.agent)
            query = query.where(turns.c.started_at >= choice.since).order_by(turns.c.started_at.desc())
            for agent, thread, turn, at in connection.execute(query.limit(MAX_PER_REASON)):
                first = chosen.setdefault(
                    (agent, thread or turn), _Chosen(agent, thread, turn, at, source, why)
                )
                if at > first.started_at:
                    chosen[agent, thread or turn] = first._replace(turn=turn, started_at=at)
        ordered = sorted(chosen.values(), key=lambda found: (-found.started_at, found.turn))
        # Each page searches all the turns again, so pages grow for a caller that wants many.
        end = choice.offset + min(max(choice.offset, PAGE), 8 * PAGE)
        return {
            "threads": _gathered(connection, ordered[choice.offset : end], choice.shadow, any_shadow),
            "next": end if end < len(ordered) else None,
            "listings": [
                row._asdict() | {"listing": documents.parse(row.listing)}
                for row in connection.execute(select(catalogs))
            ],
        }


def _reasons(
    choice: Choice, any_shadow: ColumnElement[bool]
) -> Iterator[tuple[str, str, Select[*tuple[Any, ...]]]]:
    """Each with a query for the turns that have it, among those whose content is stored."""
    every = select(turns.c.agent, turns.c.thread, turns.c.id, turns.c.started_at)
    in_pairs = select(pairs.c.turn).where(pairs.c.bodies.is_not(None))
    kept = select(transcripts.c.turn).where(
        transcripts.c.turn == turns.c.id, transcripts.c.bodies.is_not(None)
    )
    stored = every.where(kept.exists() | in_pairs.where(any_shadow, pairs.c.turn == turns.c.id).exists())
    if choice.flagged:
        yield "flagged", "a safety rule blocked a call", stored.where(turns.c.incidents > 0)
        failed = select(scores.c.turn).where(_is_failing_score())
        yield "flagged", "a scorer failed it", stored.where(turns.c.id.in_(failed))
    if choice.outcome:
        yield "flagged", f"its outcome {choice.outcome}", stored.where(_has_outcome(*choice.outcome_test))
    if choice.failed:
        answered = (turns.c.failure == "abandoned") & turns.c.first_byte_ms.is_not(None)
        yield (
            "failed",
            "a turn failed",
            stored.where(turns.c.failure.not_in(["client_error", "refused"]), ~answered),
        )
    if choice.differing:
        differs = pairs.c.extra + pairs.c.missing + pairs.c.different > 0
        found = in_pairs.where(pairs.c.status == "compared", differs, _of(choice.shadow))
        yield "differing", "its shadow's effects differed", every.where(turns.c.id.in_(found))
    if choice.thread:
        aliases = select(pins.c.thread).where(pins.c.key == choice.thread)
        named = or_(turns.c.thread == choice.thread, turns.c.thread.in_(aliases), turns.c.id == choice.thread)
        yield "chosen", "it was asked for", stored.where(named)


def _is_failing_score() -> ColumnElement[bool]:
    """Unless a later version of its scorer has scored the turn again."""
    later = scores.alias()
    replaced = select(later.c.seq).where(
        *(later.c[name] == scores.c[name] for name in ("turn", "scorer", "side", "status")),
        later.c.scorer_version != scores.c.scorer_version,
        later.c.seq > scores.c.seq,
    )
    return and_(scores.c.side == "live", scores.c.status == "scored", ~scores.c.passed, ~replaced.exists())


def _of(shadow: str | None) -> ColumnElement[bool]:
    return pairs.c.shadow == shadow if shadow else true()


def _has_outcome(metric: str, test: str, value: float) -> ColumnElement[bool]:
    subject = (outcomes.c.agent, outcomes.c.subject_kind, outcomes.c.subject)
    latest = select(func.max(outcomes.c.seq)).where(outcomes.c.metric == metric).group_by(*subject)
    standing = select(outcomes.c.agent, outcomes.c.subject).where(
        outcomes.c.seq.in_(latest), _TESTS[test](outcomes.c.value, value)
    )

    def of(kind: str) -> Select[*tuple[Any, ...]]:
        return standing.where(outcomes.c.subject_kind == kind)

    aliases = select(pins.c.agent, pins.c.thread).where(tuple_(pins.c.agent, pins.c.key).in_(of("thread")))
    places = {"turn": turns.c.id, "trace": turns.c.trace_id, "thread": turns.c.thread, "user": turns.c.user}
    return or_(
        *(tuple_(turns.c.agent, column).in_(of(kind)) for kind, column in places.items()),
        tuple_(turns.c.agent, turns.c.thread).in_(aliases),
    )


def _gathered(
    connection: Connection, chosen: list[_Chosen], shadow: str | None, any_shadow: ColumnElement[bool]
) -> list[Json]:
    columns = ["id", "agent", "thread", "user", "version", "trace_id", "started_at", "failure"]
    wanted = turns.c.thread.in_([found.thread for found in chosen if found.thread]) | turns.c.id.in_(
        [found.turn for found in chosen]
    )
    rows = defaultdict(list)
    query = select(*(turns.c[name] for name in columns)).where(wanted).order_by(turns.c.started_at)
    for row in connection.execute(query):
        rows[row.agent, row.thread or row.id].append(row)
    gathered = []
    for found in chosen:
        own = [
            row for row in rows[found.agent, found.thread or found.turn] if row.started_at <= found.started_at
        ]
        too_long = len(own) > _MAX_TURNS
        content = [] if too_long else _with_content(connection, own, shadow, any_shadow)
        gathered.append(found._asdict() | {"too_long": too_long, "turns": content})
    return gathered


def _with_content(
    connection: Connection,
    rows: list[Row[*tuple[Any, ...]]],
    shadow: str | None,
    any_shadow: ColumnElement[bool],
) -> list[Json]:
    """A transcript has more room than a pair, so its live side is taken. The shadow is the one that differed most."""
    ids = [row.id for row in rows]
    query = select(transcripts.c.turn, transcripts.c.bodies).where(transcripts.c.turn.in_(ids))
    kept = {turn: documents.parse(bodies) for turn, bodies in connection.execute(query) if bodies}
    paired = select(pairs).where(any_shadow, pairs.c.turn.in_(ids), pairs.c.bodies.is_not(None))
    by_shadow: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for found in connection.execute(paired):
        by_shadow[found.shadow][found.turn] = found

    def rank(name: str) -> tuple[bool, int, int]:
        its = by_shadow[name].values()
        return name == shadow, sum(pair.extra + pair.missing + pair.different for pair in its), len(its)

    best = by_shadow[max(by_shadow, key=rank)] if by_shadow else {}
    failing = select(scores.c.turn, scores.c.scorer).where(scores.c.turn.in_(ids), _is_failing_score())
    failed = connection.execute(failing).all()
    content = []
    for row in rows:
        pair = best.get(row.id)
        bodies = (documents.parse(pair.bodies) if pair else {}) | kept.get(row.id, {})
        twin = {"shadow": pair and pair.shadow, "shadow_failure": pair and (pair.failure or pair.reason)}
        scorers = sorted({scorer for turn, scorer in failed if turn == row.id})
        content.append(
            row._asdict() | twin | {"turn": row.id, "bodies": bodies or None, "failed_scorers": scorers}
        )
    return content
