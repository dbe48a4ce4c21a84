"""Open runs, live and shadow, and the tool calls that each has made."""

from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec import Struct

from shadowlane.core.config.agents import Agent
from shadowlane.core.config.base import deployment
from shadowlane.core.errors import StoreUnavailable
from shadowlane.core.shared import SharedState, Space
from shadowlane.core.tools.calls import Entry
from shadowlane.core.tracecontext import Context

Lane = Literal["live", "shadow"]
MAX_TAPE_ENTRIES = 1000


class World(Struct, frozen=True):
    """All that the simulator knows when a shadow run begins."""

    seed: str
    tape: tuple[Entry, ...] = ()
    earlier_writes: tuple[Entry, ...] = ()
    """What the shadow did in the thread's earlier turns, where it keeps the history."""
    live_ids: dict[str, str] = {}
    """The live id behind each id that the shadow was given."""
    of_case: bool = False
    """A replay's: no read goes through, and the tape was redacted or written by hand."""


class Run(Struct, frozen=True):
    token: str
    trace_id: str
    lane: Lane
    agent: str
    version: str
    turn: str
    thread: str | None = None
    keeps_results: bool = False
    shadow: str | None = None
    world: World | None = None
    is_probe: bool = False
    """A live run of `doctor`'s, which may not write."""
    experiment: str | None = None
    arm: str | None = None


class OpenRun(NamedTuple):
    run: Run
    place: str
    strays_before: float | None
    outages_before: int


class ClosedRun(NamedTuple):
    entries: list[Entry]
    had_strays: bool
    """Its deployment made calls that named no open run meanwhile, so `entries` may lack some."""


NO_CALLS = ClosedRun([], had_strays=False)
_DAY = 24 * 3600
_RUNS = Space("run", Run, _DAY)
_ENTRIES = Space("tape", Entry, _DAY)
_TOKEN_OF_TRACE = Space("trace", str, 3600)
_VERSION_OF_TRACE = Space("trace-version", str, 3600)
_STRAYS = Space("strays", float, 7 * _DAY)
_SEVERAL_RUNS = ""


class Runs:
    def __init__(self, shared: SharedState) -> None:
        self._shared = shared

    async def open(self, run: Run, agent: Agent, in_clients_trace: bool = False) -> OpenRun:
        """Like `close`, `find` and `note_stray`, it works without the store: the run's calls then go unnamed."""
        place, outages = _place(run.lane, run.agent, agent, run.version), self._shared.outages
        try:
            await self._shared.put(_RUNS, run.token, run)
            trace = f"{run.agent}:{run.trace_id}"
            shares_trace = in_clients_trace and await self._follows_another_version(trace, run, agent)
            if shares_trace or not await self._shared.add(_TOKEN_OF_TRACE, trace, run.token):
                await self._shared.put(_TOKEN_OF_TRACE, trace, _SEVERAL_RUNS)
            return OpenRun(run, place, await self._shared.get(_STRAYS, place) or 0, outages)
        except StoreUnavailable:
            return OpenRun(run, place, None, outages)

    async def close(self, opened: OpenRun) -> ClosedRun:
        run = opened.run
        try:
            was_open = await self._shared.delete(_RUNS, run.token)
            if await self._shared.get(_TOKEN_OF_TRACE, f"{run.agent}:{run.trace_id}") == run.token:
                await self._shared.delete(_TOKEN_OF_TRACE, f"{run.agent}:{run.trace_id}")
            if entries := await self.entries(run):
                await self._shared.delete(_ENTRIES, run.token)
            strays = await self._shared.get(_STRAYS, opened.place) or 0
        except StoreUnavailable:
            return ClosedRun([], had_strays=True)
        whole = was_open and (strays, self._shared.outages) == (opened.strays_before, opened.outages_before)
        return ClosedRun(entries, had_strays=not whole)

    async def find(self, lane: Lane, agent: str, context: Context) -> Run | None:
        """By token. Some agents pass on only `traceparent`; that will do while its trace has one open run."""
        token, run = context.token, None
        with suppress(StoreUnavailable):
            if token is None and context.trace_id:
                token = await self._shared.get(_TOKEN_OF_TRACE, f"{agent}:{context.trace_id}")
            run = await self._shared.get(_RUNS, token) if token else None
        return run if run and (run.lane, run.agent) == (lane, agent) else None

    async def note_stray(self, lane: Lane, agent_name: str, agent: Agent, version: str, server: str) -> None:
        """A call that named no open run."""
        place = _place(lane, agent_name, agent, version)
        with suppress(StoreUnavailable):
            await self._shared.increase(_STRAYS, place)
            await self._shared.increase(_STRAYS, f"{place}:{server}")

    async def strays(self, lane: Lane, agent_name: str, agent: Agent, version: str, server: str) -> float:
        """A running count; only a change in it means anything."""
        return await self._shared.get(_STRAYS, f"{_place(lane, agent_name, agent, version)}:{server}") or 0

    async def entries(self, run: Run) -> list[Entry]:
        return await self._shared.items(_ENTRIES, run.token)

    async def add(self, run: Run, entry: Entry, at: int | None = None) -> int | None:
        """The entry's index; None if `at` is given and another call took that place first."""
        try:
            return await self._shared.append(_ENTRIES, run.token, entry, at)
        except StoreUnavailable:
            await self._spoil(run)
            if run.lane == "shadow":
                raise
            return None  # a live call goes ahead without its tape

    async def complete(self, run: Run, index: int, entry: Entry) -> None:
        try:
            await self._shared.replace(_ENTRIES, run.token, index, entry)
        except StoreUnavailable:
            await self._spoil(run)

    async def _follows_another_version(self, trace: str, run: Run, agent: Agent) -> bool:
        """Then a late write from that version, perhaps frozen by now, would pass for this run's."""
        if len(agent.sharing_deployment(run.version)) == 1:
            return False
        await self._shared.add(_VERSION_OF_TRACE, trace, run.version)
        return await self._shared.get(_VERSION_OF_TRACE, trace) != run.version

    async def _spoil(self, run: Run) -> None:
        """So that `close` knows that the tape is not whole."""
        with suppress(StoreUnavailable):
            await self._shared.delete(_RUNS, run.token)


def _place(lane: Lane, agent_name: str, agent: Agent, version: str) -> str:
    spec = agent.versions[version]
    return f"{lane}:{agent_name}:{deployment(spec.url if lane == 'live' else spec.shadow_url or spec.url)}"
