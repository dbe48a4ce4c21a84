"""Keeps the client's credentials and callback URLs from a shadow, which could act on the real world with them."""

import re
from operator import itemgetter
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
    keep, request = agent.identity_names, live.copy()
    # The keys alone give only a repeated name's first spelling.
    for name in filter(_is_unsafe_header, map(itemgetter(0), live.headers.items())):
        if name.lower() not in agent.user_names:
            request.headers.popall(name, None)
    if "?" in live.target:
        query = _without_secret_pairs(live.query, keep)
        request.target = f"{live.path}?{query}" if query else live.path
    if (sent := live.document) is None:
        return with_form(request, _without_secret_pairs(form, keep)) if (form := form_of(live)) else request
    document = sent
    if _secret_slots(document, keep):
        for container, key in _secret_slots(document := documents.copy(document), keep):
            del container[key]
    for path in agent.profile.mirror.strip:
        if documents.slots(document, path):
            documents.remove(document := documents.copy(document), path)
    return request if document is sent else request.with_document(document)


def _without_secret_pairs(encoded: str, keep: frozenset[str]) -> str:
    def stays(pair: str) -> bool:
        name, has_value, _ = pair.partition("=")
        name = unquote_plus(name)
        return name in keep or not (has_value and any(map(is_secret, re.split(r"[\[\].]", name))))

    return "&".join(filter(stays, encoded.split("&")))


def _secret_slots(document: documents.Json, keep: frozenset[str]) -> list[tuple[documents.Json, str]]:
    found, pending = [], [document]
    for node in pending:
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            for key, value in node.items():
                if is_secret(key) and key not in keep and isinstance(value, str | dict | list):
                    found.append((node, key))
                elif type(value) in _NESTED and key not in _CONTENT_KEYS:
                    pending.append(value)
    return found
