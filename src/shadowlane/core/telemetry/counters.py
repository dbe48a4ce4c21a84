"""What this process has served since it began. Every label is a word of the config or of this code."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

from shadowlane.core.records import UNFINISHED_SHADOW_TURNS, AnyRecord, Count, Pair, Turn

Samples = defaultdict[tuple[str, ...], float]
"""By a sample's name, followed by the values of its labels."""
BOUNDS_MS = (5, 25, 100, 250, 500, 1000, 2000, 4000, 8000, 15_000, 30_000, 60_000, 120_000, 300_000)
_BOUND_LABELS = (*(str(bound / 1000) for bound in BOUNDS_MS), "+Inf")
_EFFECTS = ("same", "extra", "missing", "different")


class _Turns:
    """Those that share all their labels, so that counting one takes a single look-up."""

    def __init__(self) -> None:
        self.durations = [0] * len(_BOUND_LABELS)
        self.first_bytes = [0] * len(_BOUND_LABELS)
        self.duration_ms = self.first_byte_ms = self.cost = 0.0
        self.input_tokens = self.output_tokens = self.without_usage = 0

    def add(self, turn: Turn) -> None:
        self.durations[bisect_left(BOUNDS_MS, turn.latency_ms)] += 1
        self.duration_ms += turn.latency_ms
        if turn.first_byte_ms is not None:
            self.first_bytes[bisect_left(BOUNDS_MS, turn.first_byte_ms)] += 1
            self.first_byte_ms += turn.first_byte_ms
        self.input_tokens += turn.input_tokens or 0
        self.output_tokens += turn.output_tokens or 0
        self.without_usage += turn.input_tokens is None or turn.output_tokens is None
        self.cost += turn.cost or 0.0


class Counters:
    def __init__(self) -> None:
        self.simple = Samples(float)
        self._turns: defaultdict[tuple[str | None, ...], _Turns] = defaultdict(_Turns)

    def observe(self, records: Sequence[AnyRecord]) -> None:
        for row in records:
            if type(row) is Turn:
                self._turns[row.agent, row.version, row.experiment, row.arm, row.routing, row.failure].add(
                    row
                )
            elif type(row) is Pair:
                self._add_pair(row)
            elif type(row) is Count and row.name != UNFINISHED_SHADOW_TURNS:
                event, _, version = row.name.partition(":")
                self.simple["events_total", row.scope, event, version] += row.n

    def samples(self) -> Samples:
        found = self.simple.copy()
        # From zero, so that the first effect shows as an increase.
        for shadow in [key[1] for key in found if key[0] == "shadow_tokens_total"]:
            for kind in _EFFECTS:
                found["shadow_effects_total", shadow, kind] += 0
        for labels, turns in self._turns.items():
            agent, version, experiment, arm, routing, failure = (label or "" for label in labels)
            group, count = (agent, version, experiment, arm), sum(turns.durations)
            found["turns_total", *group, routing, failure] += count
            found["degraded_turns_total", agent] += count * (routing == "degraded")
            found["tokens_total", *group, "input"] += turns.input_tokens
            found["tokens_total", *group, "output"] += turns.output_tokens
            found["turns_without_usage_total", *group] += turns.without_usage
            if turns.cost:
                found["cost_total", *group] += turns.cost
            _add_histogram(found, "turn_duration_seconds", group, turns.durations, turns.duration_ms)
            _add_histogram(found, "turn_first_byte_seconds", group, turns.first_bytes, turns.first_byte_ms)
        return found

    def _add_pair(self, pair: Pair) -> None:
        self.simple["shadow_turns_total", pair.shadow, pair.status, pair.reason or ""] += 1
        self.simple["shadow_tokens_total", pair.shadow] += pair.charged_tokens
        if pair.status == "compared" and (pair.same or pair.extra or pair.missing or pair.different):
            for kind in _EFFECTS:
                self.simple["shadow_effects_total", pair.shadow, kind] += getattr(pair, kind)


def _add_histogram(found: Samples, name: str, group: tuple[str, ...], counts: list[int], ms: float) -> None:
    so_far = 0
    for bound, count in zip(_BOUND_LABELS, counts, strict=True):
        so_far += count
        found[f"{name}_bucket", *group, bound] += so_far
    found[f"{name}_count", *group] += so_far
    found[f"{name}_sum", *group] += ms / 1000
