"""Finds the page, checks the session, and turns errors into pages."""

import asyncio
from dataclasses import replace
from urllib.parse import parse_qsl, unquote, urlencode

from aiohttp import web

from shadowlane.console.admin.context import Admin
from shadowlane.console.web import actions, overview, pages, rendering, rollback, sessions, writes
from shadowlane.console.web.readouts import Readouts
from shadowlane.console.web.visit import ROOT, Page, Visit, redirect
from shadowlane.core.errors import UserError
from shadowlane.core.http.listener import Handler, read_request
from shadowlane.core.http.reply import Refusal
from shadowlane.core.routes import route

PAGES = (*sessions.PAGES, *overview.PAGES, *pages.PAGES, *rollback.PAGES, *writes.PAGES, *actions.PAGES)
_FORM_BYTES = 2**16
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Console:
    def __init__(self, admin: Admin, api: Handler) -> None:
        self._admin = admin
        self._api = api
        self._readouts = Readouts(admin)

    async def handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        if incoming.path in ("/", ROOT):
            return redirect("/")
        if not incoming.path.startswith(f"{ROOT}/"):
            return await self._api(incoming)
        response = rendering.static(incoming.path.removeprefix(f"{ROOT}/static/"))
        if response is None:
            response = await self._visit(incoming)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    async def _visit(self, incoming: web.BaseRequest) -> web.Response:
        limits = self._admin.snapshot.config.limits.with_changes(body=_FORM_BYTES)
        request = await read_request(incoming, limits)
        is_post = request.method == "POST"
        fields = dict(parse_qsl(request.body.decode(errors="replace") if is_post else request.query))
        session = await sessions.current(self._admin, incoming)
        visit = Visit(self._admin, self._readouts, incoming, session, fields)
        try:
            page, path = _find(request.method, request.path.removeprefix(ROOT))
            visit = replace(visit, path=path)
            if page.scope and not session:
                has_form = any(other.route == page.route.replace("POST", "GET") for other in PAGES)
                back = request.target.removeprefix(ROOT) if has_form else "/"
                return redirect(f"/login?{urlencode({'next': back})}")
            if page.scope:
                visit.caller.require(page.scope)
            if not is_post:
                return await page.show(visit)
            sessions.require_own_form(visit, signed_in=page.scope is not None)
            return await asyncio.shield(page.show(visit))  # a change must not stop halfway
        except (Refusal, UserError) as error:
            return await visit.page("error.html", error.status, problem=str(error), code=error.status)


def _find(method: str, path: str) -> tuple[Page, dict[str, str]]:
    for page in PAGES:
        if (values := route(page.route).match(method, path)) is not None:
            return page, {name: unquote(value) for name, value in values.items()}
    raise Refusal(404, "not_found", "There is no such page.")
