"""Simulated users, threads, turns and outcomes, as the evidence that the analysis reads."""

from dataclasses import dataclass, fields, replace

import numpy as np

from shadowlane.analysis.experiments.evidence import Activity, Counted, Evidence, Values
from shadowlane.analysis.experiments.study import Study
from shadowlane.analysis.experiments.sums import WholeTurns, summand

HOUR, DAY = 3600.0, 86400.0
METRICS = {
    "resolved": {"type": "proportion", "per": "thread"},
    "confirmed": {"type": "proportion", "per": "thread", "missing": "zero"},
    "helpful": {"type": "proportion", "per": "turn"},
    "rating": {"type": "mean", "per": "thread", "missing": "ignore", "range": [1, 5]},
    "judged": {"type": "proportion", "per": "turn", "scorer": "judge-1"},
    "score": {"type": "mean", "per": "user"},
    "cost_per_resolved": {"type": "ratio", "numerator": "cost", "denominator": "resolved", "better": "lower"},
}


@dataclass(frozen=True)
class Traffic:
    users: int
    days: float = 21
    gain: float = 0.0  # of every candidate, in resolved, confirmed, helpful and score
    more_threads: float = 0.0  # per user, a mean of `return_after` later
    return_after: float = 6 * HOUR
    activity_sigma: float = 0.0  # how unevenly those fall on users, as a lognormal's sigma
    more_turns: float = 0.0  # per thread
    outcome_after: float = 60.0  # the median; the spread is lognormal
    corrected: float = 0.0  # the share of `confirmed` that is first reported wrong
    ramp: bool = False  # exposure goes 5%, 25%, 100% while rates drift in both arms
    burst_rate: float = 0.0  # the share of threads in which every turn fails
    error_rate: float = 0.0  # for every other turn
    extra_bursts: float = 0.0  # what every candidate adds to `burst_rate`
    cost_sigma: float = 0.5
    correlation: float = 0.0  # of a user's score with their score before exposure


@dataclass(frozen=True)
class DatedTurns(WholeTurns):
    started_at: np.ndarray
    in_plan: np.ndarray


@dataclass(frozen=True)
class DatedValues(Values):
    at: np.ndarray


@dataclass(frozen=True)
class History:
    """All that will happen in one experiment."""

    study: Study
    exposed_at: np.ndarray
    arm: np.ndarray
    turns: DatedTurns
    thread_unit: np.ndarray
    values: dict
    past_scores: DatedValues | None


class _WhenAsked(dict):
    def __init__(self, make):
        self._make = make

    def __missing__(self, name):
        return self.setdefault(name, self._make(name))


def simulate(traffic, study, rng):
    users = _arrivals(traffic, rng)
    arm = rng.choice(len(study.arms), len(users), p=np.array(study.weights) / sum(study.weights))
    gain = traffic.gain * (arm > 0)
    drift = 0.1 * (users / (traffic.days * DAY) - 0.5) * traffic.ramp
    # Users differ widely, which ties each one's threads and turns together. Their mean is 0.7.
    chance = 0.15 + 0.75 * rng.beta(1.1, 0.4, len(users)) + gain + drift

    activity = rng.lognormal(-(traffic.activity_sigma**2) / 2, traffic.activity_sigma, len(users))
    owner, returned = _repeat(1 + rng.poisson(traffic.more_threads * activity))
    began = users[owner] + (returned > 0) * rng.exponential(traffic.return_after, len(owner))
    turns = _turns(traffic, rng, study, users, arm, owner, began)
    threads, every_turn = np.arange(len(owner)), np.arange(len(turns.unit))

    def of_threads(which, value, delay=0.0):
        late = traffic.outcome_after * rng.lognormal(0, 1, len(which))
        return owner[which], which, -1, value, 1, began[which] + late + delay

    def of_turns(which, value, weight=1):
        return turns.unit[which], turns.thread[which], which, value, weight, turns.started_at[which] + 60

    def confirmed():
        truth = rng.random(len(owner)) < chance[owner]
        wrong = rng.random(len(owner)) < traffic.corrected
        first = of_threads(threads[truth | wrong], (truth ^ wrong)[truth | wrong])
        return _values(first, of_threads(threads[wrong], truth[wrong], 12 * HOUR))

    def rating():
        rated = threads[rng.random(len(owner)) < 0.15]
        return _values(of_threads(rated, 1 + rng.binomial(4, (chance - gain)[owner[rated]])))

    def judged():
        sampled = every_turn[rng.random(len(every_turn)) < 0.1]
        passed = rng.random(len(sampled)) < 0.5 + (chance - gain)[turns.unit[sampled]] / 2
        return _values(of_turns(sampled, np.where(rng.random(len(sampled)) < 0.01, np.nan, passed), 10))

    past = rng.normal(size=len(users))
    score = traffic.correlation * past + np.sqrt(1 - traffic.correlation**2) * rng.normal(size=len(users))
    makers = {
        "resolved": lambda: _values(of_threads(threads, rng.random(len(owner)) < chance[owner])),
        "helpful": lambda: _values(of_turns(every_turn, rng.random(len(every_turn)) < chance[turns.unit])),
        "score": lambda: _of_users(score + gain, users + 60),
        "confirmed": confirmed,
        "rating": rating,
        "judged": judged,
    }
    values = {name: makers[name]() for name in study.run.metrics if name in makers}
    values = {
        name: replace(each, in_time=study.in_time(users[each.unit], each.at)) for name, each in values.items()
    }
    past_scores = _of_users(past, users - DAY) if traffic.correlation else None
    return History(study, users, arm, turns, owner, values, past_scores)


def as_of(history, now):
    """What had been stored by then."""
    units = history.exposed_at.searchsorted(now, "right")
    threads = history.thread_unit.searchsorted(units)

    def activity(turns, values):
        def counted(rows):
            def sums(owner, size, name):
                values = summand(history.study, turns, name)
                return np.bincount(owner, values if rows is None else values * rows, size)

            of_threads = _WhenAsked(lambda name: sums(turns.thread, threads, name) > 0)
            return Counted(rows, _WhenAsked(lambda name: sums(turns.unit, units, name)), of_threads)

        return Activity(turns, history.thread_unit[:threads], values, counted(None), counted(turns.in_plan))

    turns = _first(history.turns, history.turns.started_at.searchsorted(now - 1))
    values = {name: _first(each, each.at.searchsorted(now)) for name, each in history.values.items()}
    past = history.past_scores and activity(_first(turns, 0), {"score": _first(history.past_scores, units)})
    return Evidence(
        history.exposed_at[:units], history.arm[:units], activity(turns, values), past, stored_through=now
    )


def _arrivals(traffic, rng):
    share = np.sort(rng.random(traffic.users))
    if traffic.ramp:
        share = np.interp(share, np.cumsum([0, 0.05, 0.25, 1]) / 1.3, [0, 1 / 3, 2 / 3, 1])
    return share * traffic.days * DAY


def _turns(traffic, rng, study, users, arm, owner, began):
    thread, position = _repeat(1 + rng.poisson(traffic.more_turns, len(owner)))
    started = began[thread] + 30 * position
    order = np.argsort(started)
    thread, started, size = thread[order], started[order], len(thread)
    bursts = rng.random(len(owner)) < traffic.burst_rate + traffic.extra_bursts * (arm[owner] > 0)
    failed = bursts[thread] | (rng.random(size) < traffic.error_rate)
    latency = 1000 * np.exp(0.4 * rng.normal(size=owner[-1] + 1)[owner[thread]] + 0.4 * rng.normal(size=size))
    never = np.zeros(size, dtype=np.uint16)
    return DatedTurns(
        unit=owner[thread],
        thread=thread,
        started_at=started,
        in_plan=study.counts_for_looks(users[owner[thread]], began[thread], started + 1),
        failed=failed,
        abandoned=never > 0,
        latency=latency,
        first_byte=latency,
        tokens=latency,
        cost=rng.lognormal(0, traffic.cost_sigma, size),
        tool_calls=never,
        tool_errors=never,
        had_incident=never > 0,
    )


def _repeat(counts):
    """For each of the counted things, its owner and its position among that owner's."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def _of_users(value, at):
    return _values((np.arange(len(value)), -1, -1, value, 1, at))


def _values(*batches):
    columns = zip(*(np.broadcast_arrays(*batch) for batch in batches), strict=True)
    unit, thread, turn, value, weight, at = map(np.concatenate, columns)
    order = np.argsort(at, kind="stable")
    columns = (each[order] for each in (unit, thread, turn, 1.0 * value, 1.0 * weight))
    return DatedValues(*columns, in_time=np.ones(len(at), bool), seq=np.arange(len(at)), at=at[order])


def _first(columns, count):
    return type(columns)(*(getattr(columns, field.name)[:count] for field in fields(columns)))
