"""The admin listener: checks the token, finds the route, and turns errors into answers."""

import asyncio
import re
from urllib.parse import parse_qsl, unquote

from aiohttp import web

from shadowlane.console.admin import (
    agents,
    doctor,
    experiments,
    explain,
    exports,
    forgetting,
    openapi,
    overview,
    passes,
    replays,
    scorers,
    shadows,
    webhooks,
)
from shadowlane.console.admin.access import Caller, bearer, caller_with
from shadowlane.console.admin.context import Admin, Answer, Call, Endpoint
from shadowlane.console.metrics.service import Metrics
from shadowlane.core import documents
from shadowlane.core.errors import UserError
from shadowlane.core.http.listener import read_request
from shadowlane.core.http.message import Request
from shadowlane.core.http.reply import Refusal, json_response
from shadowlane.core.ids import clean_id
from shadowlane.core.routes import route

ENDPOINTS = (
    *overview.ENDPOINTS,
    *experiments.ENDPOINTS,
    *shadows.ENDPOINTS,
    *scorers.ENDPOINTS,
    *agents.ENDPOINTS,
    *explain.ENDPOINTS,
    *doctor.ENDPOINTS,
    *forgetting.ENDPOINTS,
    *exports.ENDPOINTS,
    *replays.ENDPOINTS,
    *passes.ENDPOINTS,
    *openapi.ENDPOINTS,
)
ACTOR_HEADER = "x-shadowlane-actor"


class Api:
    def __init__(self, admin: Admin, metrics: Metrics | None) -> None:
        self._admin = admin
        self._metrics = metrics

    async def handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        if incoming.path == "/healthz":
            return json_response({"alive": True})
        if incoming.path == "/readyz":
            ready = self._admin.ready and not self._admin.runtime.controller.misfit
            return json_response({"ready": ready}, 200 if ready else 503)
        if incoming.path == "/metrics":
            if not self._metrics:
                raise Refusal(404, "not_found", "Metrics are turned off by `telemetry.metrics`.")
            return await self._metrics.answer()
        try:
            response = json_response(await self._answer(incoming))
        except UserError as error:
            code = re.sub(r"(?<!^)(?=[A-Z])", "_", type(error).__name__).lower()
            raise Refusal(error.status, code, str(error)) from None
        response.headers["x-shadowlane-api"] = "1"  # how commands tell that they have the right listener
        return response

    async def _answer(self, incoming: web.BaseRequest) -> Answer:
        """Shielded once the request is read: a change must not stop halfway because its caller hung up."""
        admin, config = self._admin, self._admin.snapshot.config
        if incoming.method == "POST" and incoming.path.startswith(webhooks.PREFIX):
            limits = config.limits.with_changes(body=webhooks.MAX_BODY_BYTES)
            return await asyncio.shield(webhooks.receive(admin, await read_request(incoming, limits)))
        caller = caller_with(bearer(incoming.headers), config, admin.token)
        request = await read_request(incoming, config.limits)
        caller = caller._replace(person=clean_id(unquote(request.headers.get(ACTOR_HEADER, ""))) or "")
        return await asyncio.shield(perform(admin, caller, request.method, request.path, _document(request)))


async def perform(admin: Admin, caller: Caller, method: str, path: str, document: documents.Json) -> Answer:
    """The console's pages come in here too."""
    endpoint, values = _find(method, path)
    caller.require(endpoint.needs)
    return await endpoint.handle(Call(admin, caller.actor, values, document, caller=caller))


def _find(method: str, path: str) -> tuple[Endpoint, dict[str, str]]:
    allowed = []
    for endpoint in ENDPOINTS:
        template = route(endpoint.route)
        if (values := template.match(template.method or "", path)) is not None:
            if template.method == method:
                return endpoint, {name: unquote(value) for name, value in values.items()}
            allowed.append(template.method or "")
    if not allowed:
        raise Refusal(404, "not_found", "There is no such route.")
    refusal = Refusal(405, "wrong_method", f"Use {' or '.join(allowed)}.")
    refusal.headers["Allow"] = ", ".join(allowed)
    raise refusal


def _document(request: Request) -> documents.Json:
    if request.method == "GET":
        return dict(parse_qsl(request.query))
    if request.document is None and request.body.strip() not in (b"", b"null"):
        raise Refusal(400, "not_json", "body: is not valid JSON")
    return request.document
