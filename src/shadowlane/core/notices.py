"""Tells people what has happened, through the outgoing webhooks. Sending never holds anything up."""

import asyncio
import html
import logging
import time
from urllib.parse import urlsplit

from shadowlane.core.config.access import Event
from shadowlane.core.controller import Controller
from shadowlane.core.http.connection import UpstreamError
from shadowlane.core.http.message import json_request, origin
from shadowlane.core.http.upstream import Upstreams
from shadowlane.core.ids import printable
from shadowlane.core.sql.control import AuditEntry
from shadowlane.core.tasks import Tasks

log = logging.getLogger(__name__)
RETRY_SECONDS = (1.0, 5.0, 30.0, 120.0)
_ANSWER_SECONDS = 10
_QUIET_SECONDS = 600
_DONE = {"rollback": "was rolled back", "bar": "was barred", "disarm": "was disarmed"}


class Notices:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._upstreams = Upstreams()
        self._tasks = Tasks()
        self._alerted_at: dict[tuple[str, str], float] = {}
        controller.on_order.append(self._tell_of_order)

    def send(self, event: Event, subject: str, text: str) -> None:
        # Slack reads <, > and & as mentions and links, and the text may quote a user or an alert.
        shown = html.escape(printable(f"Shadowlane: {text}"), quote=False)
        document = {"text": shown, "mrkdwn": False, "event": event, "subject": subject, "at": time.time()}
        for name, webhook in self._controller.snapshot.config.webhooks.outgoing.items():
            if event in webhook.events:
                self._tasks.spawn(f"webhook {name}", self._deliver(name, webhook.url, document))

    def alert(self, subject: str, cause: str, text: str) -> None:
        """For what may happen on every turn: one subject and cause is sent once in ten minutes."""
        now = time.monotonic()
        if now - self._alerted_at.get((subject, cause), -_QUIET_SECONDS) >= _QUIET_SECONDS:
            self._alerted_at[subject, cause] = now
            self.send("alert", subject, text)

    async def close(self) -> None:
        await self._tasks.close(grace=2)
        self._upstreams.close()

    def _tell_of_order(self, entry: AuditEntry) -> None:
        text = (
            f"{entry.subject} {_DONE[entry.action]} by {entry.actor}: {entry.reason or 'no reason was given'}"
        )
        self.send("alert" if entry.action == "disarm" else "rollback", entry.subject, text)

    async def _deliver(self, name: str, url: str, document: dict[str, object]) -> None:
        status = await self._post(url, document)
        for pause in RETRY_SECONDS:
            if status is None or status in (408, 429) or status >= 500:
                await asyncio.sleep(pause)
                status = await self._post(url, document)
        if status is None or status >= 300:  # the URL is a secret, so only the name is logged
            log.error(
                "webhook `%s` was not delivered: %s", name, f"status {status}" if status else "no answer"
            )

    async def _post(self, url: str, document: dict[str, object]) -> int | None:
        parts = urlsplit(url)
        request = json_request((parts.path or "/") + (f"?{parts.query}" if parts.query else ""), document, {})
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                answer = await self._upstreams.fetch(origin(f"{parts.scheme}://{parts.netloc}"), request)
        except (UpstreamError, TimeoutError):
            return None
        return answer.status
