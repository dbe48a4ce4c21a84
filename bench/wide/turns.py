"""A turn in each profile: assigned, pinned, relayed and recorded. A thread has four turns."""

import itertools
from functools import partial

from bench.wide import wire
from bench.wide.dialects import DIALECTS, MINTED, TEXT, THREAD
from bench.wide.stage import SCALES, cpu_microseconds
from tests.support.setups import METRICS, experiment

MESSAGES, EVENTS = 20, 30
_MIRRORED = "mirrored-"
_numbers = itertools.count()


def _history(length):
    return [(("assistant", "user")[number % 2], TEXT) for number in range(length)]


class _Agent:
    """Gives every request the answer that was last set."""

    answer = b""

    async def __call__(self, request):
        return self.answer.replace(MINTED.encode(), b"%08x" % next(_numbers))


def _config(url):
    """Each profile has an agent with an experiment, and one with a shadow."""
    versions = {name: {"url": f"{url}/{name}"} for name in ("v1", "v2")}
    versions["v2"]["shadow_url"] = f"{url}/shadow"
    shadow = {"version": "v2", "concurrency": 64, "queue": 10_000, "budget": {"turns": 10**9}}
    return {
        "agents": {
            name: {"profile": profile, "match": {"host": name}, "baseline": "v1", "versions": versions}
            for profile in DIALECTS
            for name in (profile, _MIRRORED + profile)
        },
        "metrics": METRICS,
        "experiments": {name: experiment(agent=name) for name in DIALECTS},
        "shadows": {_MIRRORED + name: shadow | {"agent": _MIRRORED + name} for name in DIALECTS},
    }


async def _cost(lane, agent, profile, messages, events=0, named=True, mirrored=False):
    dialect, history, turns = DIALECTS[profile], _history(messages), itertools.count()
    path, body, first = dialect.path, wire.encoded(dialect.request(history)), next(_numbers)
    if events:
        path = dialect.streamed_path or path
        agent.answer = wire.stream_answer([dialect.word] * events + dialect.end)
    else:
        agent.answer = wire.json_answer(wire.encoded(dialect.answer(history)))
    around_thread = body.split(THREAD.encode())
    host = _MIRRORED + profile if mirrored else profile

    def send(client):
        number = next(turns)
        thread = f"t{first}-{number // 128}-{number % 32}"
        ids = {"x_user_id": f"of-{thread}"} | ({"x_thread_id": thread} if named else {})
        content = thread.encode().join(around_thread)
        return client.send("POST", path.replace(THREAD, thread), content, host=host, **ids)

    return await cpu_microseconds(lane, send)


async def rows(stage):
    async with wire.serving(agent := _Agent()) as url, stage.lane(_config(url)) as lane:
        for profile in DIALECTS:
            await lane.api(f"experiments/{profile}/start", "POST")
            await lane.api(f"shadows/{_MIRRORED}{profile}/start", "POST")
        await _cost(lane, agent, "generic", 2)
        for profile, dialect in DIALECTS.items():
            cost, histories = partial(_cost, lane, agent, profile), [MESSAGES * scale for scale in SCALES]
            whole = 0 if dialect.answer else 1
            yield f"`{profile}`, {MESSAGES} messages", "CPU µs", *[await cost(n, whole) for n in histories]
            if dialect.may_lack_thread:
                costs = [await cost(n, named=False) for n in histories]
                yield f"`{profile}`, {MESSAGES} messages, no thread id", "CPU µs", *costs
            costs = [await cost(2, EVENTS * scale) for scale in SCALES]
            yield f"`{profile}`, a stream of {EVENTS} events", "CPU µs", *costs
            readout = await lane.api(f"experiments/{profile}/readout")
            assert all(arm["turns"] for arm in readout["arms"].values()), "its turns were not enrolled"
            costs = [await cost(n, whole, mirrored=True) for n in histories]
            yield f"`{profile}`, {MESSAGES} messages, mirrored", "CPU µs", *costs
            costs = [await cost(2, EVENTS * scale, mirrored=True) for scale in SCALES]
            yield f"`{profile}`, a stream of {EVENTS} events, mirrored", "CPU µs", *costs
            readout = await lane.api(f"shadows/{_MIRRORED}{profile}/readout")
            assert readout["compared"] == readout["sampled"] > 0, readout
