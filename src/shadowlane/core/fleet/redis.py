"""The connection to Redis or a Redis Cluster. Once it has failed, calls fail at once until it is seen to be back.

The calls of one round of the event loop travel in one pipeline, since a round trip costs far more than a command.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from copy import copy
from functools import partial
from typing import Any

from redis.asyncio import Redis as Server
from redis.asyncio import RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException, RedisError

from shadowlane.core.config.root import Storage
from shadowlane.core.errors import StoreUnavailable, UserError
from shadowlane.core.patience import patience
from shadowlane.core.tasks import Tasks

log = logging.getLogger(__name__)
ANSWER_SECONDS = 1.0
RETURN_SECONDS = 2.0
"""After an outage, how long the other workers get to write what they could not during it."""
_PIPELINES_AT_ONCE = 4  # calls that find them all in use gather for the next
Value = str | bytes | int | float


class Redis:
    def __init__(self, storage: Storage) -> None:
        self.problem: str | None = None
        self.up_since = -math.inf
        self.outages = 0
        self.memory_limit = math.inf
        self.on_return: list[Callable[[], Awaitable[None]]] = []
        """Work that could not be done while it was away."""
        self._prefix = storage.redis_prefix
        self._is_cluster = storage.redis_cluster
        self._slots = asyncio.Semaphore(_PIPELINES_AT_ONCE)
        self._unsent: list[tuple[Sequence[Value], asyncio.Future[Any]]] = []
        self._senders = Tasks()
        # No retries: a command that may have run must not run twice. Time is limited by `patience`.
        self._client: Any = (RedisCluster if storage.redis_cluster else Server).from_url(
            storage.redis or "",
            retry=Retry(NoBackoff(), 0),
            protocol=2,
            encoding_errors="surrogatepass",  # or one caller's odd key would fail a whole pipeline
            socket_timeout=None,
            socket_connect_timeout=None,
        )

    @property
    def is_settled(self) -> bool:
        return not self.problem and time.monotonic() > self.up_since + RETURN_SECONDS

    def key(self, slot: str, name: str) -> str:
        """Keys with one `slot` live on one node, so a script may use them together."""
        return f"{self._prefix}:{{{slot}}}:{name}"

    def run(self, script: str, keys: Sequence[str], *arguments: Value) -> asyncio.Future[Any]:
        return self.call("EVAL", script, len(keys), *keys, *arguments)

    def call(self, *command: Value) -> asyncio.Future[Any]:
        self._unsent.append((command, answer := asyncio.get_running_loop().create_future()))
        if len(self._unsent) == 1:
            self._senders.spawn("call Redis", self._send())
        return answer

    async def call_all(self, commands: Iterable[Sequence[Value]]) -> list[Any]:
        """In one round trip, but not as one step."""
        return await asyncio.gather(*(self.call(*command) for command in commands))

    async def wait_for_entry(self, stream: str, after: bytes, seconds: float) -> None:
        await self._guarded(lambda: self._client.xread({stream: after}, 1, int(seconds * 1000)), seconds)

    async def check(self) -> None:
        """Asks every node, even while Redis counts as down. Raises UserError for a server that is set up wrongly."""
        if self.problem:  # its connections may lead to a server that has gone, or has become a replica
            await self._attempt(self._client.aclose, 0)
        infos = await self._attempt(self._infos, 0)
        self.memory_limit = min(info.get("maxmemory") or math.inf for info in infos)
        for info in infos:
            if info.get("cluster_enabled") and not self._is_cluster:
                raise UserError("storage.redis: this is a node of a Redis Cluster; set storage.redis_cluster")
            if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
                raise UserError(
                    "storage.redis: this server may evict pins, which would move threads between versions; "
                    "set its maxmemory-policy to noeviction"
                )
        if self.problem:
            # One that is full or read-only answers, and is still of no use.
            await self._attempt(lambda: self._client.set(self.key("control", "probe"), 1, ex=1), 0)
            log.info("Redis is back", extra={"event": "store_up", "store": "redis"})
            self.problem, self.up_since = None, time.monotonic()
            for work in self.on_return:
                await work()

    async def close(self) -> None:
        await self._senders.close(grace=2 * ANSWER_SECONDS)
        await self._client.aclose()

    async def _infos(self) -> list[dict[str, Any]]:
        if not self._is_cluster:
            return [await self._client.info()]
        await self._client.initialize()
        return [await self._client.info(target_nodes=node) for node in self._client.get_primaries()]

    async def _send(self) -> None:
        async with self._slots:
            calls, self._unsent = self._unsent, []
            try:
                results = await self._guarded(partial(self._pipelined, [command for command, _ in calls]))
            except Exception as error:
                results = [copy(error) for _ in calls]
        for (_, answer), result in zip(calls, results, strict=True):
            if not answer.cancelled():
                (answer.set_exception if isinstance(result, Exception) else answer.set_result)(result)

    async def _pipelined(self, commands: list[Sequence[Value]]) -> list[Any]:
        pipeline = self._client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        # The error that it would raise quotes the command, and so users' ids.
        results = await pipeline.execute(raise_on_error=False)
        return [self._failure(result) if isinstance(result, Exception) else result for result in results]

    async def _guarded(self, work: Callable[[], Awaitable[Any]], extra_seconds: float = 0) -> Any:
        if self.problem:
            raise StoreUnavailable(self.problem)
        return await self._attempt(work, extra_seconds)

    async def _attempt(self, work: Callable[[], Awaitable[Any]], extra_seconds: float) -> Any:
        try:
            async with patience(ANSWER_SECONDS + extra_seconds):
                return await work()
        except (RedisError, RedisClusterException, OSError) as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> StoreUnavailable:
        problem = f"Redis can't be used: {str(error)[:200] or 'it does not answer'}"
        if not self.problem:
            log.error("%s", problem, extra={"event": "store_down", "store": "redis"})
            self.outages += 1
        self.problem = problem
        return StoreUnavailable(problem)
