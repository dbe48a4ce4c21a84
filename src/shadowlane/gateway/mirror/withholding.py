"""Keeps the client's credentials and callback URLs from a shadow, which could act on the real world with them."""

import re
from urllib.parse import unquote_plus

from shadowlane.core import documents
from shadowlane.core.config.agents import Agent
from shadowlane.core.config.base import CREDENTIAL_NAME
from shadowlane.core.http.message import Request, media_type
from shadowlane.core.names import remembered

_SECRET_NAME = re.compile(
    rf"{CREDENTIAL_NAME.pattern}|bearer|passw(or)?d|(?-i:[a-z](Token|Secret|Jwt)(?![a-z]))"
    r"|callback|webhook|(notify|notification|reply|response|return)[-_]?(url|uri)|reply[-_]?to",
    re.I,
)
_UNSAFE_HEADER = re.compile(rf"{_SECRET_NAME.pattern}|session|baggage|^(x-)?b3|trace", re.I)
# Under these keys lies what was said, or a tool's definition; a field called `token` there is not the client's.
_CONTENT_KEYS = {"messages", "tools", "functions", "response_format", "text", "schema"}
_NESTED = (dict, list)

is_secret = remembered(_SECRET_NAME.search)
_is_unsafe_header = remembered(_UNSAFE_HEADER.search)


def form_of(request: Request) -> str | None:
    """The body, if it is a URL-encoded form. Raises Undecodable."""
    is_form = request.document is None and media_type(request.headers) == "application/x-www-form-urlencoded"
    return request.plain_body().decode("latin-1") if is_form else None


def with_form(request: Request, form: str) -> Request:
    headers = request.headers.copy()
    headers.popall("content-encoding", None)
    return Request(request.method, request.target, headers, form.encode("latin-1"))


def without_secrets(live: Request, agent: Agent) -> Request:
    keep, request = agent.identity_names, live.with_headers({})
    for name, _ in live.headers.items():  # the keys alone give only a repeated name's first spelling
        if _is_unsafe_header(name) and name.lower() not in agent.user_names:
            request.headers.popall(name, None)
    if "?" in live.target:
        query = _without_secret_pairs(live.query, keep)
        request.target = f"{live.path}?{query}" if query else live.path
    if (sent := live.document) is None:
        return with_form(request, _without_secret_pairs(form, keep)) if (form := form_of(live)) else request
    document = _without_secret_fields(sent, keep)
    if paths := agent.profile.mirror.strip:
        document = documents.map_text(document, str)
        for path in paths:
            documents.remove(document, path)
    return request if document == sent else request.with_document(document)


def _without_secret_pairs(encoded: str, keep: frozenset[str]) -> str:
    def stays(pair: str) -> bool:
        name, has_value, _ = pair.partition("=")
        name = unquote_plus(name)
        return name in keep or not (has_value and any(map(is_secret, re.split(r"[\[\].]", name))))

    return "&".join(filter(stays, encoded.split("&")))


def _without_secret_fields(document: documents.Json, keep: frozenset[str]) -> documents.Json:
    if isinstance(document, list):
        return [_without_secret_fields(item, keep) if type(item) in _NESTED else item for item in document]
    if not isinstance(document, dict):
        return document
    return {
        key: value if key in _CONTENT_KEYS else _without_secret_fields(value, keep)
        for key, value in document.items()
        if key in keep or not (is_secret(key) and isinstance(value, str | dict | list))
    }
