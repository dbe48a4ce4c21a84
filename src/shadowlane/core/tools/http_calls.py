"""Names the tool that an HTTP request calls, and gathers its arguments.

Servers differ in how they read odd paths and method overrides. So a write is recognised in any
spelling, a read only in its plain one, and all the rest is an undeclared write.
"""

import hashlib
import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from shadowlane.core.config.tools import Tool, ToolServer
from shadowlane.core.http.encodings import Undecodable
from shadowlane.core.http.message import Request, media_type
from shadowlane.core.routes import Route
from shadowlane.core.tools.calls import UNDECLARED, ToolCall, same_value, tool_call
from shadowlane.core.tools.spelling import parse_strictly

WHOLE_PATH = "_path"
"""The argument that tells apart the calls of a route with `...` in it."""
_METHOD_OVERRIDE = re.compile(r"([_$]|x[-_])(http[-_]?)?method([-_]override)?", re.IGNORECASE)
_ODD_PATH = re.compile(r"//|[;\\#\x00-\x1f]|/\.(/|$)|%(2f|5c|2e|3b|25|[01].)", re.IGNORECASE)
_PARENT = re.compile(r"[/\\]\.\.[\s\x00]*([/\\;#?\x00]|$)")

Pairs = list[tuple[str, str]]


class _Match(NamedTuple):
    name: str
    tool: Tool
    route: Route
    values: dict[str, str]


def parse_http_call(server: str, spec: ToolServer, request: Request) -> ToolCall:
    query = parse_qsl(request.query, keep_blank_values=True)
    form, fields, ambiguity = _body_arguments(request)
    after_semicolons = parse_qsl(request.query, separator=";") if ";" in request.query else ()
    overrides = [
        str(value).strip().upper()
        for name, value in (*request.headers.items(), *query, *after_semicolons, *form, *fields.items())
        if _METHOD_OVERRIDE.fullmatch(name)
    ]
    plain = not (overrides or _ODD_PATH.search(request.path))
    methods, path = [*overrides, request.method], _resolved(request.path)
    matches = _matches(spec, methods, request.path, plain)
    if matches:
        name, tool, route, in_path = matches[0]
        in_path |= {WHOLE_PATH: path} if route.is_open else {}
    else:
        name, tool, in_path = f"{methods[0]} {path}", UNDECLARED, {}

    arguments: dict[str, Any] = {}
    for place in (in_path, _grouped(query), _grouped(form), fields):
        for key, value in place.items():
            if key in arguments and not same_value(arguments[key], value):
                ambiguity = f"the path, query and body disagree on `{key}`"
                value = [arguments[key], value]
            arguments[key] = value
    return tool_call(
        server,
        name,
        tool,
        arguments,
        idempotency_key=request.headers.get("idempotency-key") or request.headers.get("x-idempotency-key"),
        from_text=tuple(key for key in arguments if key not in fields),
        ambiguity=ambiguity,
        could_be=tuple(match.name for match in matches[1:] if match.name != name),
    )


def may_leave_its_root(path: str) -> bool:
    """Whether any server could find a `..` segment in `path`. Where that leads differs from one to the next."""
    return bool(_PARENT.search(_decoded(path)))


def _decoded(path: str) -> str:
    return unquote(unquote(unquote(path)))  # each proxy on the way may decode it once more


def _resolved(path: str) -> str:
    """As the most lenient server would read it."""
    segments = re.split(r"[/\\]", _decoded(re.sub(r";[^/]*|#.*", "", path)).partition("\0")[0])
    return "/" + "/".join(kept for segment in segments if (kept := segment.strip()) not in ("", "."))


def _matches(spec: ToolServer, methods: list[str], path: str, plain: bool) -> list[_Match]:
    """The tools that the request may call, the likeliest first."""
    # Until the values are taken out, an encoded slash stays part of its segment.
    exact = "/".join(unquote(part).replace("/", "\0") for part in path.removesuffix("/").split("/")) or "/"
    spellings = dict.fromkeys((exact, _resolved(path)))
    found: list[_Match] = []
    for method in dict.fromkeys(methods):
        for spelling in spellings:
            rivals = []
            for name, tool, route in spec.routes.get(method, ()):
                is_write = tool.effect == "write"
                if not (is_write or (plain and spelling is exact)):
                    continue
                if (values := route.match(method, spelling, ignore_case=is_write)) is not None:
                    rivals.append(
                        _Match(name, tool, route, {k: v.replace("\0", "/") for k, v in values.items()})
                    )
            found += [one for one in rivals if not any(other.route.narrows(one.route) for other in rivals)]
    return sorted(found, key=lambda match: match.tool.effect == "read")


def _body_arguments(request: Request) -> tuple[Pairs, dict[str, Any], str | None]:
    """Form fields, JSON fields, and why they can't be relied on."""
    try:
        body = request.plain_body()
    except Undecodable:
        body = request.body
    if body.strip() in (b"", b"null"):
        return [], {}, None
    document, doubt = parse_strictly(body)
    is_form = media_type(request.headers) == "application/x-www-form-urlencoded"
    if document is not None:
        if is_form and re.search(rb"&[\w%]+=", body):
            doubt = "the body reads both as JSON and as a form"
        return [], document if isinstance(document, dict) else {"body": document}, doubt
    if is_form:
        return parse_qsl(body.decode("utf-8", "replace"), keep_blank_values=True), {}, None
    if (
        boundary := request.headers.get("content-type", "")
        .partition("boundary=")[2]
        .split(";")[0]
        .strip('" ')
    ):
        body = body.replace(boundary.encode("utf-8", "surrogateescape"), b"")  # random in every request
    return [], {"body_sha256": hashlib.sha256(body).hexdigest()}, "the body is neither JSON nor a form"


def _grouped(pairs: Pairs) -> dict[str, Any]:
    values: dict[str, list[str]] = {}
    for key, value in pairs:
        values.setdefault(key, []).append(value)
    return {key: found[0] if len(found) == 1 else found for key, found in values.items()}
