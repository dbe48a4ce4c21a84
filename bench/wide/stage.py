"""A Shadowlane on one core, with all that drives it on the other, and the ways to time it."""

import asyncio
import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from bench.relay import peers
from bench.wide.wire import Client
from tests.support import stores
from tests.support.lane import FREE_PORTS, run_command, until

SCALES = (1, 10)


class Lane(peers.Running):
    async def serve(self, config):
        (self.folder / "shadowlane.yaml").write_text(json.dumps({"listen": FREE_PORTS} | config))
        self.start(sys.executable, "-m", "shadowlane", "serve", SHADOWLANE_ADMIN_TOKEN=peers.TOKEN)
        announcement = self.folder / ".shadowlane/listeners.json"
        await until(lambda: announcement.exists() or self.process.poll() is not None)
        assert announcement.exists(), (self.folder / "log").read_text()
        self.urls = json.loads(announcement.read_text())
        self.admin, self._agent = self._port("admin"), next(iter(config["agents"]))

    async def flush(self):
        """This route stores the records that are waiting, and costs little else."""
        await self.api(f"explain?agent={self._agent}&thread=none")

    async def has_mirrored_all(self):
        return not any(shadow["waiting"] for shadow in (await self.api("status"))["shadows"].values())

    def _port(self, listener):
        return int(self.urls[listener].rpartition(":")[2])

    async def client(self, listener):
        return await Client.to(self._port(listener))

    async def command(self, line):
        environment = {"SHADOWLANE_ADMIN_TOKEN": peers.TOKEN, "PYTHONDONTWRITEBYTECODE": ""}
        status, _, errors = await run_command(*line.split(), cwd=self.folder, env=environment)
        assert status == 0, errors

    def serving_seconds(self):
        """The CPU of the serving process, without that of the analysis."""
        return sum(self.process.cpu_times()[:2])


class Stage:
    def __init__(self, new_storage):
        self._new_storage = new_storage

    @asynccontextmanager
    async def lane(self, config):
        with tempfile.TemporaryDirectory(prefix="shadowlane-bench-") as folder:
            lane = Lane(Path(folder))
            lane.storage = self._new_storage()
            try:
                await lane.serve(config | {"storage": lane.storage})
                yield lane
            finally:
                lane.stop()


@contextmanager
def set_up(fleet):
    os.sched_setaffinity(0, {peers.LOAD_CORE})
    if not fleet:
        yield Stage(dict)
        return
    with ExitStack() as stack:
        postgres, redis = stores.Postgres(), stores.Redis()
        for store in (postgres, redis):
            stack.callback(store.remove)
            store.start()
        yield Stage(lambda: {"database": postgres.new_database()} | redis.new_storage())


async def cpu_microseconds(lane, send, seconds=0.4, connections=16):
    """For each `send(client)` to the gateway, under load."""
    sent, deadline = 0, time.perf_counter() + seconds

    async def talk():
        nonlocal sent
        client = await lane.client("gateway")
        while time.perf_counter() < deadline:
            await send(client)
            sent += 1
        client.transport.close()

    before = lane.serving_seconds()
    await asyncio.gather(*(talk() for _ in range(connections)))
    await until(lane.has_mirrored_all)
    await lane.flush()
    return (lane.serving_seconds() - before) / sent * 1e6


async def milliseconds(work, repeats=3):
    """The median time that `work()` takes."""
    found = []
    for _ in range(repeats):
        began = time.perf_counter()
        await work()
        found.append((time.perf_counter() - began) * 1000)
    return statistics.median(found)
