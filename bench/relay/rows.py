"""The measurements. Each yields (row, subject, value) as it goes, and checks that the work was really done."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import AsyncExitStack, closing, suppress
from itertools import product

from bench.relay import load, peers
from bench.relay.agents import EVENTS
from bench.relay.peers import litellm, nginx, shadowlane, traefik
from tests.support import stores

_SLOW_SHARE = 100  # LiteLLM gets this many times fewer turns
_LATENCY_SECONDS = 10  # long enough to hold a harm check, and several rounds of storing


async def _served(agents):
    return await asyncio.to_thread(peers.fetch, f"http://127.0.0.1:{agents['v1']}/")


async def _settled(proxy, peer):
    """What was queued is stored, and the analysis has read it, as its monitor would within ten seconds."""
    if peer is shadowlane:
        while (await proxy.api("status"))["shadows"]["try"]["waiting"]:
            await asyncio.sleep(0.05)
        await proxy.api("experiments/ab/readout")


async def _side_by_side(row, subjects, agents, repeats, work, **options):
    """CPU microseconds for each thing that `work` counts. All run throughout, and take turns under load."""
    async with AsyncExitStack() as stack:
        subjects = [peer for peer in subjects if peers.is_installed(peer)]
        proxies = [
            await stack.enter_async_context(peers.running(peer, agents, **options)) for peer in subjects
        ]
        for peer, proxy in zip(subjects, proxies, strict=True):
            await load.back_to_back(proxy.port, 20 if peer is litellm else 2000, load.body())
            await _settled(proxy, peer)
        for _ in range(repeats):
            for peer, proxy in zip(subjects, proxies, strict=True):
                before, counts = proxy.cpu_seconds(), await _served(agents)
                try:
                    done = await work(proxy, peer)
                except (OSError, RuntimeError) as error:
                    raise RuntimeError(f"{peer.__name__} failed:\n{proxy.end_of_log()}") from error
                while (await _served(agents))["streams under way"]:
                    await asyncio.sleep(0.05)
                await _settled(proxy, peer)
                yield row, peer.__name__, (proxy.cpu_seconds() - before) / done * 1e6
                if options.get("mirror"):
                    sent = {name: count - counts[name] for name, count in (await _served(agents)).items()}
                    share = sent["shadow"] / (sent["v1"] + sent["v2"])
                    yield "share of turns that reached the mirror", peer.__name__, share


def _turns(count, content=None, **options):
    async def work(proxy, peer):
        turns = count // _SLOW_SHARE if peer is litellm else count
        await load.back_to_back(proxy.port, turns, content or load.body(), **options)
        return turns

    return work


def json_turns(agents, repeats):
    return _side_by_side(
        "CPU µs a 1 KB turn", (shadowlane, traefik, nginx, litellm), agents, repeats, _turns(30_000)
    )


def steady_turns(agents, repeats):
    """Turns that come by the clock. Fewer are under way at once, so each costs more."""

    async def work(proxy, peer):
        return len(await load.at_rate(proxy.port, 2000, 5))

    row = "CPU µs a 1 KB turn, at 2,000 a second"
    return _side_by_side(row, (shadowlane, traefik, nginx), agents, repeats, work)


def mirrored_turns(agents, repeats):
    return _side_by_side(
        "CPU µs a mirrored turn", (shadowlane, traefik), agents, repeats, _turns(30_000), mirror="shadow"
    )


async def conversations(agents, repeats):
    """Random ids spread the writes over the whole of each index."""
    contents = {"six messages": load.conversation(), "11 KB with tools": load.agent_request()}
    for (name, content), mirror in product(contents.items(), (None, "shadow")):
        row = f"CPU µs a {'mirrored ' if mirror else ''}turn of {name}, with random ids"
        work = _turns(10_000, content, random_ids=True)
        async for result in _side_by_side(row, (shadowlane, traefik), agents, repeats, work, mirror=mirror):
            yield result


def large_turns(agents, repeats):
    return _side_by_side(
        "CPU µs a 200 KB turn", (shadowlane, traefik), agents, repeats, _turns(3000, load.body(200 * 1024))
    )


async def fleet_turns(agents, repeats):
    """Leaves out the CPU of the stores themselves, which share the core of the load."""
    if not stores.installed():
        return
    postgres, redis = stores.Postgres().start(), stores.Redis().start()
    try:
        storage = {"database": postgres.new_database()} | redis.new_storage()
        row = "CPU µs a 1 KB turn, on PostgreSQL and Redis"
        async for result in _side_by_side(
            row, (shadowlane,), agents, repeats, _turns(10_000), storage=storage
        ):
            yield result
    finally:
        postgres.remove()
        redis.remove()


async def _streams(proxy, peer):
    count = 10 if peer is litellm else 600
    may_break = 12 if peer is traefik else 0  # on a busy machine it cuts about one stream in 500
    events = await load.streams(proxy.port, count, may_break=may_break)
    assert events >= (count - may_break) * (EVENTS - 1), f"{peer.__name__} lost events"
    return events


def stream_events(agents, repeats):
    subjects = shadowlane, traefik, nginx, litellm
    return _side_by_side("CPU µs an SSE event", subjects, agents, repeats, _streams)


def mirrored_events(agents, repeats):
    row = "CPU µs a mirrored SSE event"
    return _side_by_side(row, (shadowlane, traefik), agents, repeats, _streams, mirror="shadow")


async def latency(agents, repeats):
    async def read_out(proxy):
        """Without `proxy.api`, whose own work would add most of a millisecond to the turns that are timed here."""
        head = f"GET /api/experiments/ab/readout HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {peers.TOKEN}"
        client = await load.Client.to(proxy.admin)
        with closing(client.transport):
            while True:
                await client.ask(f"{head}\r\n\r\n".encode())

    async with AsyncExitStack() as stack:
        normal = await stack.enter_async_context(peers.running(shadowlane, agents))
        hung = await stack.enter_async_context(peers.running(shadowlane, agents, mirror="hung"))
        subjects = {
            "shadowlane": normal.port,
            "with the shadow hung": hung.port,
            "with readouts running": normal.port,
        }
        for peer in filter(peers.is_installed, (traefik, nginx)):
            subjects[peer.__name__] = (await stack.enter_async_context(peers.running(peer, agents))).port
        for port in subjects.values():
            await load.back_to_back(port, 3000, load.body())
        for _ in range(repeats):
            direct = await load.at_rate(agents["v1"], 500, _LATENCY_SECONDS)
            for subject, port in subjects.items():
                reading = asyncio.create_task(read_out(normal)) if "readouts" in subject else None
                found = await load.at_rate(port, 500, _LATENCY_SECONDS)
                if reading:
                    assert reading.cancel(), "the readouts have failed"
                    await normal.api("experiments/ab/readout")
                for name, share in (("p50", 0.5), ("p99", 0.99)):
                    place = int(share * len(found))
                    yield f"added ms at 500 turns/s, {name}", subject, found[place] - direct[place]


async def _held_streams(proxy, count, size=1024):
    held = [await load.Client.to(proxy.port) for _ in range(count)]
    answers = [client.turn(load.body(size, stream=True, hold=True)) for client in held]
    while not all(client.events for client in held):
        await asyncio.sleep(0.01)
    return answers


async def large_streams(agents, repeats):
    async with peers.running(shadowlane, agents) as proxy:
        answers = []
        for _ in range(100):
            answers += await _held_streams(proxy, 50, 200 * 1024)
        yield "MB, 5,000 open streams with prompts of 200 KB", "shadowlane", proxy.megabytes()
        for answer in answers:
            answer.cancel()


async def soak(agents, repeats):
    """Ten minutes, in which 5,000 streams stay open while a million threads and 20,000 other streams pass."""
    async with peers.running(shadowlane, agents) as proxy:
        yield "MB, idle", "shadowlane", proxy.megabytes()
        answers, began = await _held_streams(proxy, 5000), time.monotonic()
        yield "MB, 5,000 open streams", "shadowlane", proxy.megabytes()
        for step in range(1, 101):
            new_threads = load.back_to_back(proxy.port, 10_000, load.body(), turns_a_thread=1)
            await asyncio.gather(new_threads, load.streams(proxy.port, 200))
            if step % 25 == 0:
                row = f"MB, those and {step * 10_000:,} threads, after {time.monotonic() - began:.0f} s"
                yield row, "shadowlane", proxy.megabytes()
                yield row, "its analysis", proxy.megabytes_of_children()
        assert not any(answer.done() for answer in answers), "a stream ended early"
        for answer in answers:
            answer.cancel()


async def rollback_command(agents, repeats):
    async with peers.running(shadowlane, agents) as proxy:
        await load.back_to_back(proxy.port, 10_000, load.body())
        await _settled(proxy, shadowlane)
        environment = os.environ | {"SHADOWLANE_ADMIN_TOKEN": peers.TOKEN}
        with suppress(KeyError):
            del environment["PYTHONDONTWRITEBYTECODE"]
        for number in range(3 * repeats + 1):
            began = time.perf_counter()
            command = [sys.executable, "-m", "shadowlane", "rollback", "ab"]
            subprocess.run(command, cwd=proxy.folder, env=environment, check=True, capture_output=True)
            if number:  # the first may compile
                yield "ms for `shadowlane rollback`", "shadowlane", (time.perf_counter() - began) * 1000


ALL = (
    json_turns,
    steady_turns,
    mirrored_turns,
    conversations,
    large_turns,
    fleet_turns,
    stream_events,
    mirrored_events,
    latency,
    rollback_command,
    large_streams,
    soak,
)
