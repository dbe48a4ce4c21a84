"""What each shadow has spent today. It carries over a restart, since it starts from the stored pairs."""

import asyncio
import time
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import Engine, func, select

from shadowlane.core.config.agents import Budget
from shadowlane.core.records import Pair
from shadowlane.core.runtime import Runtime
from shadowlane.core.shared import Space
from shadowlane.core.sql.tables import pairs

_DAY = 24 * 3600
_SEEDING_SECONDS = 10
_SPENT = Space("spent", float, 2 * _DAY)


class _Keys(NamedTuple):
    tokens: str
    cost: str
    turns: str
    """Comes last, since it says that all are seeded."""


class Spending:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._shared = runtime.shared
        self._seeding = asyncio.Lock()

    async def admits(self, shadow: str, budget: Budget, is_turn: bool) -> bool:
        """Turns are taken in advance. Tokens and cost are known only afterwards, so running turns can overshoot."""
        keys = _keys(shadow, time.time() // _DAY)
        if (turns := await self._shared.get(_SPENT, keys.turns)) is None:
            turns = await self._seed(shadow, keys)
        if (
            turns >= budget.turns
            or (budget.tokens and (await self._shared.get(_SPENT, keys.tokens) or 0) >= budget.tokens)
            or (budget.cost and (await self._shared.get(_SPENT, keys.cost) or 0) >= budget.cost)
        ):
            return False
        return not is_turn or await self._shared.increase(_SPENT, keys.turns) <= budget.turns

    async def charge(self, pair: Pair) -> None:
        keys = _keys(pair.shadow, pair.at // _DAY)
        await self._shared.increase(_SPENT, keys.tokens, pair.charged_tokens)
        if pair.charged_cost:
            await self._shared.increase(_SPENT, keys.cost, pair.charged_cost)

    async def _seed(self, shadow: str, keys: _Keys) -> float:
        """Returns the turns taken."""
        async with self._seeding:
            if await self._shared.get(_SPENT, keys.turns) is None:
                stored = await self._runtime.database.run(_stored_today, shadow, within=_SEEDING_SECONDS)
                for key, spent in zip(keys, stored, strict=True):
                    await self._shared.add(_SPENT, key, float(spent or 0))
        return await self._shared.get(_SPENT, keys.turns) or 0


def _stored_today(engine: Engine, shadow: str) -> tuple[float | None, ...]:
    query = select(func.sum(pairs.c.charged_tokens), func.sum(pairs.c.charged_cost), func.count()).where(
        pairs.c.shadow == shadow, pairs.c.status != "skipped", pairs.c.at >= time.time() // _DAY * _DAY
    )
    with engine.connect() as connection:
        return tuple(connection.execute(query).one())


@lru_cache(maxsize=256)
def _keys(shadow: str, day: float) -> _Keys:
    return _Keys(*(f"{shadow}:{day:.0f}:{measure}" for measure in _Keys._fields))
