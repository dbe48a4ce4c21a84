"""Keeps the redacted content of the live turns that the config asks for, and draws the scorers' samples."""

import time
from typing import NamedTuple

from shadowlane.core import documents, sampling
from shadowlane.core.config.root import Config
from shadowlane.core.config.scorers import Scorer, Transcripts
from shadowlane.core.pacing import at_once
from shadowlane.core.records import Transcript
from shadowlane.core.spool import Spool
from shadowlane.gateway.mirror import bodies
from shadowlane.gateway.mirror.pairs import LiveTwin, client_calls, keeping_bodies

# Redaction runs on the serving loop. It may take this share of the time, and this many seconds in a burst.
REDACTING_SHARE, BURST_SECONDS = 0.2, 2.0


class Watch(NamedTuple):
    """Why a turn's content is read as it passes. Whether it is stored may depend on how the turn ends."""

    rules: Transcripts
    scorers: dict[str, Scorer]
    point: float

    @property
    def keeps_thread(self) -> bool:
        # A thread's scorer needs its first turns too, though only a later one may put it in a stratum.
        return self.point < self.rules.sample or any(
            scorer.per == "thread" or self.point < scorer.sample for scorer in self.scorers.values()
        )


def watch(config: Config, agent: str, thread: str) -> Watch | None:
    """Before a turn. None if nothing that it could do would have it kept."""
    rules = config.agents[agent].transcripts
    depends_on_turn = rules.failed or rules.flagged or rules.when
    point = sampling.thread_point(agent, thread)
    scorers = {
        name: scorer
        for name, scorer in config.scorers.items()
        if scorer.agent == agent and point < scorer.highest_sample
    }
    return Watch(rules, scorers, point) if scorers or depends_on_turn or point < rules.sample else None


class Keeper:
    """When turns come faster than it may redact them, their transcripts are stored without content."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._allowance, self._refilled_at = BURST_SECONDS, time.monotonic()

    async def keep(self, watched: Watch, live: LiveTwin) -> None:
        now, began = time.monotonic(), time.thread_time()
        self._allowance = min(self._allowance + (now - self._refilled_at) * REDACTING_SHARE, BURST_SECONDS)
        self._refilled_at, has_time = now, self._allowance > 0
        if transcript := _transcript(watched, live, has_time):
            self._spool.put(transcript)
            if has_time:
                self._allowance -= time.thread_time() - began
            if transcript.bodies is None:
                self._spool.count(transcript.agent, "empty_transcripts")


def _transcript(watched: Watch, live: LiveTwin, with_content: bool) -> Transcript | None:
    turn, answer, rules = live.turn, live.answer, watched.rules
    text = answer.text if answer and not answer.unreadable else None
    entries = live.calls.entries + client_calls(live.arrival.agent, answer)
    # As the experiment readout has it: to leave mid-answer is the user's choice, not the agent's failure.
    failed = turn.first_byte_ms is None if turn.failure == "abandoned" else turn.failure is not None
    facts = sampling.facts(text or "", list(map(bodies.outline, entries))) | {"failed": failed}
    samples: dict[str, float | None] = {}
    for name, scorer in watched.scorers.items():
        chance = sampling.chance(scorer, facts)
        if turn.routing != "qa" and (watched.point < chance or scorer.per == "thread"):
            samples[name] = chance if watched.point < chance else None
    if not (
        samples
        or watched.keeps_thread
        or (rules.failed and failed)
        or (rules.flagged and turn.incidents)
        or (rules.when and sampling.applies(rules.when, facts))
    ):
        return None
    body = at_once(keeping_bodies(live, {"live": (text, entries)}, rules.size)) if with_content else None
    return Transcript(
        turn=turn.id,
        started_at=turn.started_at,
        at=turn.ended_at,
        agent=turn.agent,
        thread=turn.thread,
        user=turn.user,
        version=turn.version,
        trace_id=turn.trace_id,
        failure=turn.failure if failed else None,
        incidents=turn.incidents,
        whole_thread=watched.keeps_thread,
        whole_tape=not live.calls.had_strays,
        samples=documents.dump(samples).decode() if samples else None,
        bodies=body and documents.written(body).decode(),
        thread_started_at=turn.thread_started_at,
    )
