"""Work that comes in batches: lists of outcomes, and replays of a case file."""

import itertools
import json
from functools import partial

from bench import replay_gate
from bench.relay.peers import TOKEN
from bench.wide import wire
from bench.wide.stage import SCALES, milliseconds
from tests.support.setups import METRICS, one_version

OUTCOMES, CASES = 1000, 10
_numbers = itertools.count()


async def _reporting(client, size, again=False):
    def outcomes():
        common = {"agent": "support", "metric": "resolved", "value": True}
        return [common | {"id": f"o{n}", "thread": f"t{n}"} for n in itertools.islice(_numbers, size)]

    async def report():
        answer = await client.send("POST", "/api/outcomes", next(bodies), authorization=f"Bearer {TOKEN}")
        return json.loads(answer)["stored"]

    bodies = iter([wire.encoded(outcomes())] * 6 if again else [wire.encoded(outcomes()) for _ in range(6)])
    assert await report() == size
    return await milliseconds(report, 5)


async def outcome_rows(stage):
    async with wire.serving(None) as url, stage.lane(one_version(url) | {"metrics": METRICS}) as lane:
        client = await lane.client("admin")
        for work, size, again in (
            ("a list of 1 outcome", 1, False),
            (f"a list of {OUTCOMES:,} outcomes", OUTCOMES, False),
            ("the same list, sent again", OUTCOMES, True),
        ):
            yield work, "ms", *[await _reporting(client, size * scale, again) for scale in SCALES]
        client.transport.close()


async def replay_rows(stage):
    """A replay needs no server and no store. Its agent runs in this process, and counts."""
    await replay_gate.replays(1, 2)
    times = [await milliseconds(partial(replay_gate.replays, 1, CASES * scale), 1) for scale in SCALES]
    yield f"a replay of {CASES} cases on two versions", "ms", *times
