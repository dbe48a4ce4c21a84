"""The live tools listener: judges each call, forwards it to the real tool, and keeps it on its run's tape."""

import asyncio
import logging
import time
from functools import partial
from typing import Literal

from aiohttp import web
from msgspec.structs import replace

from shadowlane.core import rollback, shadow_states
from shadowlane.core.http.connection import UpstreamError
from shadowlane.core.http.message import origin
from shadowlane.core.http.relay import relay, upstream_failure
from shadowlane.core.http.reply import Refusal, Reply
from shadowlane.core.ids import clean_id, new_id
from shadowlane.core.records import LiveCall
from shadowlane.core.redaction import redacted_json, redacted_text
from shadowlane.core.runs import Run
from shadowlane.core.runtime import Runtime
from shadowlane.core.tools import batches, safety
from shadowlane.core.tools.calls import Entry, ToolCall
from shadowlane.core.tools.requests import ToolRequest, read_tool_request
from shadowlane.core.tools.taping import ResultTap
from shadowlane.core.watch import Watch
from shadowlane.gateway.tool_access import Denial, denial
from shadowlane.gateway.tool_reports import CallReport

log = logging.getLogger(__name__)


class LiveTools:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._watch = Watch(runtime.shared)
        self._open_calls: set[CallReport] = set()

    async def handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        asked = await read_tool_request(self._runtime.controller.snapshot.config, incoming)
        return await batches.respond(asked, incoming, self._serve)

    async def finish_calls(self, deadline: float) -> None:
        """At shutdown. They may belong to turns on other replicas, which nothing else here waits for."""
        waited_for = set(self._open_calls)
        while waited_for & self._open_calls and time.monotonic() < deadline:
            await asyncio.sleep(0.05)

    async def _serve(self, asked: ToolRequest, reply: Reply) -> web.StreamResponse:
        run = await self._runtime.runs.find("live", asked.agent_name, asked.context)
        report = CallReport(self._runtime, asked, run)
        if asked.call:
            self._open_calls.add(report)
        try:
            return await self._judge(asked, run, reply, report)
        finally:
            self._open_calls.discard(report)
            report.end()

    async def _judge(
        self, asked: ToolRequest, run: Run | None, reply: Reply, report: CallReport
    ) -> web.StreamResponse:
        runtime = self._runtime
        await runtime.controller.regain_lease()
        denied = self._denial(asked, run)
        may_be_probe = await self._watch.suspects("live", asked, run, denied and denied.code)
        if may_be_probe and asked.call and asked.call.is_write and not asked.from_shadow:
            self._record(asked, asked.call, run, "refused", "probe")
            report.stop("refused", "probe")
            return asked.refuse(Refusal(403, "probe", "This write may come from `shadowlane doctor`."))
        if denied:
            return await self._deny(asked, run, denied, report)
        if asked.call:
            if run is None:
                runtime.spool.count(asked.agent_name, "unattributed_live_calls")
                if asked.call.is_write:
                    await runtime.runs.note_stray(
                        "live", asked.agent_name, asked.agent, asked.version, asked.server_name
                    )
            if hit := safety.judge(asked.agent.safety_rules, asked.call):
                report.stop("blocked", hit.rule)
                return await self._block(asked, asked.call, run, hit)
        return await self._forward(asked, run, reply, report)

    def _denial(self, asked: ToolRequest, run: Run | None) -> Denial | None:
        controller = self._runtime.controller
        return denial(controller.snapshot.control, asked, run, time.time(), controller.holds_lease)

    async def _forward(
        self, asked: ToolRequest, run: Run | None, reply: Reply, report: CallReport
    ) -> web.StreamResponse:
        runtime, call = self._runtime, asked.call
        # On the tape as failed until its result arrives, so that a call cut short is not lost.
        index = await runtime.runs.add(run, Entry(call, "real", failed=True)) if run and call else None
        tap = ResultTap(runtime.runs, runtime.catalogs, asked, run, index)
        row = None
        try:
            connection = await runtime.live_upstreams.connect(origin(asked.server.url))
            try:
                if call and call.is_write:
                    row = self._record(asked, call, run, "forwarded")
                    await runtime.spool.secured()  # so that no crash can hide a write from on-call
                await runtime.controller.regain_lease()
            except BaseException:
                connection.release()
                raise
            if denied := self._denial(asked, run):  # a rollback may have come meanwhile
                connection.release()
                return await self._deny(asked, run, denied, report, index, row)
            report.decision = "forwarded"
            await relay(connection, asked.request, reply, asked.prefix, tap)
        except UpstreamError as error:
            if refusal := upstream_failure(error, reply, "tool server"):
                await tap.no_answer(told := asked.refuse(refusal))
                return told
        except ConnectionError:
            reply.break_off()
        finally:
            report.status, report.failed = tap.status or None, tap.failed
            if row and tap.status:
                runtime.spool.put(replace(row, status=tap.status))
        return reply

    async def _deny(
        self,
        asked: ToolRequest,
        run: Run | None,
        denied: Denial,
        report: CallReport,
        index: int | None = None,
        row: LiveCall | None = None,
    ) -> web.Response:
        """`index` and `row` are the call's place on the tape and its record, if it has them already."""
        runtime = self._runtime
        frozen = denied.code in ("frozen", "no_lease")
        report.stop("frozen" if frozen else "refused", denied.code)
        if run and asked.call and index is not None:
            await runtime.runs.complete(run, index, Entry(asked.call, "refused", failed=True))
        if not frozen and not (run and run.is_probe):
            run = await runtime.runs.find("shadow", asked.agent_name, asked.context)
            self._disarm_suspects(asked, run, denied)
        if asked.call:
            if run and index is None:
                await runtime.runs.add(run, Entry(asked.call, "refused", failed=True))
            self._record(
                asked,
                asked.call,
                run,
                "frozen" if frozen else "refused",
                denied.code,
                row,
            )
        return asked.refuse(Refusal(403, denied.code, denied.message))

    def _disarm_suspects(self, asked: ToolRequest, run: Run | None, denied: Denial) -> None:
        snapshot = self._runtime.controller.snapshot
        running = snapshot.running_shadows[asked.agent_name]
        suspects = (
            [run.shadow]
            if run and run.shadow
            else snapshot.control.runs_in_shadow(asked.agent_name, asked.version)
        )
        if not suspects and denied.code == "shadow_at_live_tools":
            suspects = running
        elif denied.code == "bad_tool_key" and not asked.context.token:
            shadows = snapshot.control.shadows
            suspects = [
                *suspects,
                *(name for name in running if asked.server_name in shadows[name].unreached),
            ]
        reason = f"it called `{asked.server_name}` at the live tools listener; point that tool URL at the simulator"
        for name in (name for name in suspects if name in running):
            move = partial(shadow_states.disarm, name=name, now=time.time(), reason=reason)
            self._runtime.intervene(move, "disarm", name, reason)

    async def _block(
        self, asked: ToolRequest, call: ToolCall, run: Run | None, hit: safety.Hit
    ) -> web.Response:
        runtime, agent = self._runtime, asked.agent_name
        state = runtime.controller.snapshot.control.agents[agent]
        version = run.version if run else asked.version
        # Without context, a call from a shared deployment could be the baseline's.
        is_known = run is not None or asked.agent.sharing_deployment(version) == [version]
        if hit.critical and is_known and version != state.baseline and version not in state.barred:
            reason = f"critical safety rule `{hit.rule}`"
            move = partial(rollback.bar, agent=agent, version=version, now=time.time(), reason=reason)
            runtime.intervene(move, "rollback", f"{agent}/{version}", reason)
        elif hit.critical or hit.doubt:
            fields = {"event": "safety_alert", "agent": agent, "version": version, "rule": hit.rule}
            log.error("%s/%s: %s", agent, version, hit.message, extra=fields)
            runtime.notices.alert(
                f"{agent}/{version}", hit.rule, f"a call of {agent}/{version} was stopped. {hit.message}"
            )
            runtime.spool.count(agent, "critical_hits" if hit.critical else "undecided_rules")
        if run:
            await runtime.runs.add(
                run, Entry(call, "blocked", failed=True, rule=hit.rule, critical=hit.critical)
            )
        self._record(asked, call, run, "blocked", hit.rule)
        return asked.refuse(Refusal(403, "blocked", hit.message))

    def _record(
        self,
        asked: ToolRequest,
        call: ToolCall,
        run: Run | None,
        decision: Literal["forwarded", "blocked", "frozen", "refused"],
        rule: str | None = None,
        replaces: LiveCall | None = None,
    ) -> LiveCall:
        is_declared = call.tool in asked.server.tools  # any other name is a path, which may hold anything
        row = LiveCall(
            id=replaces.id if replaces else new_id(),
            at=replaces.at if replaces else time.time(),  # or it would move between the pages of a list
            agent=asked.agent_name,
            version=run.version if run else asked.version,
            turn=run.turn if run else None,
            thread=run.thread if run else None,
            server=call.server,
            tool=clean_id(call.tool if is_declared else redacted_text(call.tool, asked.agent.redact)) or "",
            arguments=redacted_json(call.arguments, asked.agent.redact),
            decision=decision,
            rule=rule,
            status=None,
        )
        self._runtime.spool.put(row)
        return row
