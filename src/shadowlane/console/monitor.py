"""Has every active experiment checked, and acts on what is found. Shipping is left to a person."""

import logging
import time
from functools import partial

from shadowlane.analysis.experiments.finding import Finding
from shadowlane.console import findings
from shadowlane.console.analyst import Analyst
from shadowlane.core import lifecycle, rollback
from shadowlane.core.control import ExperimentRun, ThreadPolicy
from shadowlane.core.controller import Controller
from shadowlane.core.notices import Notices
from shadowlane.core.sql.control import AuditEntry

log = logging.getLogger(__name__)
# Bounds what a restart reads again.
_CATCH_UP_SECONDS = 7 * 24 * 3600
_QUERY_SECONDS = 10


class Monitor:
    def __init__(self, controller: Controller, analyst: Analyst, notices: Notices) -> None:
        self.findings: dict[str, findings.Noted] = {}
        self._complete: set[str] = set()
        self._controller = controller
        self._analyst = analyst
        self._notices = notices

    async def follow(self) -> None:
        """Takes up what the monitors of other processes have found."""
        self.findings = await self._controller.database.run(findings.latest, within=_QUERY_SECONDS)

    async def check_all(self) -> None:
        """While some take long to read, as after a restart, the others are still checked at each interval."""
        errors: dict[str, Exception] = {}
        unread: list[str] = []
        next_round = 0.0
        while unread or not next_round:
            snapshot = self._controller.snapshot
            if time.monotonic() >= next_round:
                unread = list(snapshot.control.experiments)
                next_round = time.monotonic() + snapshot.config.analysis.interval
            for name in unread.copy():
                try:
                    if not await self._check(name):
                        continue
                except Exception as error:  # the other experiments must still be watched
                    errors[name] = error
                unread.remove(name)
        if errors:
            raise ExceptionGroup("some experiments could not be checked", list(errors.values()))

    async def _check(self, name: str) -> bool:
        """False if it has more to read first."""
        run = self._controller.snapshot.control.experiments.get(name)
        if run and (run.active or self._may_owe_a_look(name, run)):
            finding = await self._analyst.call("experiments.monitor", name, run, time.time())
            if finding is None:
                return False
            await self._act(name, run, finding)
            await self._make_known(name, finding)
        return True

    def _may_owe_a_look(self, name: str, run: ExperimentRun) -> bool:
        """One that fell due before a stop still counts, and can still allow shipping."""
        if run.state != "stopped" or (run.ended_at or 0) < time.time() - _CATCH_UP_SECONDS:
            return False
        return name not in self._complete

    async def _make_known(self, name: str, finding: Finding) -> None:
        now, database = time.time(), self._controller.database
        self.findings[name] = findings.Noted(finding.verdict, finding.sentence, now, finding.split_alarm)
        verdicts = [finding.verdict, *[findings.SPLIT_ALARM] * finding.split_alarm]
        new = await database.run(findings.note, name, verdicts, finding.sentence, now, within=_QUERY_SECONDS)
        if finding.complete:
            self._complete.add(name)
        if findings.SPLIT_ALARM in new or (new and finding.verdict != "wait"):
            fields = {"subject": name, "verdict": finding.verdict, "srm_alarm": finding.split_alarm}
            log.info("%s: %s", name, finding.sentence, extra={"event": "verdict"} | fields)
            self._notices.send(
                "srm" if findings.SPLIT_ALARM in new else "verdict", name, f"{name}: {finding.sentence}"
            )

    async def _act(self, name: str, run: ExperimentRun, finding: Finding) -> None:
        snapshot, now = self._controller.snapshot, time.time()
        if not snapshot.control.experiments[name].active:
            return
        if finding.harmed_arms:
            # Worse is not unsafe: threads leave if they can, and are never cut off.
            can_move = snapshot.config.agents[run.spec.agent].policy_without_drain == "move"
            threads: ThreadPolicy = "move" if can_move else "drain"
            move = partial(
                rollback.roll_back, name=name, now=now, reason=finding.sentence, safety=False, threads=threads
            )
            entry = AuditEntry(now, "shadowlane", "rollback", name, finding.sentence)
            await self._controller.spread(self._controller.order(move, entry))
        elif finding.enrolment_closed and not run.enrolment_closed:
            entry = AuditEntry(now, "shadowlane", "close enrolment", name, "the plan's enrolment is complete")
            await self._controller.change(partial(lifecycle.close_enrolment, name=name, now=now), entry)
