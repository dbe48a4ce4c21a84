"""What each shadow has spent today. It carries over a restart, since it starts from the stored pairs."""

import asyncio
import time

from sqlalchemy import Engine, func, select

from shadowlane.core.config.agents import Budget
from shadowlane.core.records import Pair
from shadowlane.core.runtime import Runtime
from shadowlane.core.shared import Space
from shadowlane.core.sql.tables import pairs

_DAY = 24 * 3600
_SEEDING_SECONDS = 10
_SPENT = Space("spent", float, 2 * _DAY)
_MEASURES = ("tokens", "cost", "turns")  # turns come last, since their key says that all are seeded


class Spending:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._shared = runtime.shared
        self._seeding = asyncio.Lock()

    async def admits(self, shadow: str, budget: Budget, is_turn: bool) -> bool:
        """Turns are taken in advance. Tokens and cost are known only afterwards, so running turns can overshoot."""
        day = _day_of(shadow)
        if (turns := await self._shared.get(_SPENT, day + "turns")) is None:
            turns = await self._seed(shadow, day)
        for measure, cap in ("tokens", budget.tokens), ("cost", budget.cost):
            if cap is not None and (await self._shared.get(_SPENT, day + measure) or 0) >= cap:
                return False
        if turns >= budget.turns:
            return False
        return not is_turn or await self._shared.increase(_SPENT, day + "turns") <= budget.turns

    async def charge(self, pair: Pair) -> None:
        day = _day_of(pair.shadow)
        await self._shared.increase(_SPENT, day + "tokens", pair.charged_tokens)
        if pair.charged_cost:
            await self._shared.increase(_SPENT, day + "cost", pair.charged_cost)

    async def _seed(self, shadow: str, day: str) -> float:
        """Returns the turns taken."""
        async with self._seeding:
            if await self._shared.get(_SPENT, day + "turns") is None:
                stored = await self._runtime.database.run(_stored_today, shadow, within=_SEEDING_SECONDS)
                for measure, spent in zip(_MEASURES, stored, strict=True):
                    await self._shared.add(_SPENT, day + measure, float(spent or 0))
        return await self._shared.get(_SPENT, day + "turns") or 0


def _stored_today(engine: Engine, shadow: str) -> tuple[float | None, ...]:
    query = select(func.sum(pairs.c.charged_tokens), func.sum(pairs.c.charged_cost), func.count()).where(
        pairs.c.shadow == shadow, pairs.c.status != "skipped", pairs.c.at >= time.time() // _DAY * _DAY
    )
    with engine.connect() as connection:
        return tuple(connection.execute(query).one())


def _day_of(shadow: str) -> str:
    """The beginning of today's keys."""
    return f"{shadow}:{int(time.time()) // _DAY}:"
