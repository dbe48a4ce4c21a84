"""Reads and rewrites the places where a request carries ids."""

from collections.abc import Callable, Iterable
from urllib.parse import quote, unquote, unquote_plus

from shadowlane.core import documents
from shadowlane.core.config.profile import Locator
from shadowlane.core.http.message import Request
from shadowlane.core.ids import clean_id
from shadowlane.core.paths import finder
from shadowlane.core.routes import route


def read(request: Request, locator: Locator) -> str | None:
    return first(request, (locator,))


def first(request: Request, locators: Iterable[Locator]) -> str | None:
    for locator in locators:
        value: object
        if path := locator.json_:
            value = (found := finder(path)(request.document)) and found[0]
        elif name := locator.header:
            value = request.headers.get(name)
        else:
            value = _in_cookie_or_url(request, locator)
        if (value or value == 0) and (clean := clean_id(value)):
            return clean
    return None


def _in_cookie_or_url(request: Request, locator: Locator) -> object:
    if locator.cookie:
        pairs = (
            pair.partition("=") for line in request.headers.getall("cookie", ()) for pair in line.split(";")
        )
        return next(
            (value.strip().strip('"') for name, _, value in pairs if name.strip() == locator.cookie), None
        )
    if locator.query:
        pairs = (pair.partition("=") for pair in request.query.split("&"))
        return next(
            (unquote_plus(value) for name, _, value in pairs if unquote_plus(name) == locator.query), None
        )
    span = _path_span(request, locator)
    return span and unquote(request.path[slice(*span)])


def rewrite(live: Request, copy: Request, locator: Locator, change: Callable[[str, bool], str]) -> Request:
    """`copy` with each id that `live` has at `locator` replaced by `change(id, is_number)`.

    A cookie becomes the only one.
    """
    if locator.json_:
        return _rewrite_fields(live, copy, locator.json_, change)
    if (found := read(live, locator)) is None:
        return copy
    value = change(found, False)
    if locator.header:
        return copy.with_headers({locator.header: value})
    if locator.cookie:
        return copy.with_headers({"cookie": f"{locator.cookie}={value}"})
    encoded, target = quote(value, safe=""), copy.target
    if locator.query:
        pairs = [pair.partition("=") for pair in copy.query.split("&")]
        query = [f"{p[0]}={encoded}" if unquote_plus(p[0]) == locator.query else "".join(p) for p in pairs]
        target = f"{copy.path}?{'&'.join(query)}"
    elif span := _path_span(copy, locator):
        target = target[: span[0]] + encoded + target[span[1] :]
    return Request(copy.method, target, copy.headers, copy.body)


def _rewrite_fields(live: Request, copy: Request, path: str, change: Callable[[str, bool], str]) -> Request:
    values = finder(path)(live.document)
    if not (live_ids := values and set(filter(None, map(clean_id, values)))):
        return copy
    document = documents.copy(copy.document)
    for container, key in documents.slots(document, path):
        # Another locator may have been here already.
        if (found := clean_id(container[key])) and found in live_ids:
            is_number = isinstance(container[key], int)
            value = change(found, is_number)
            container[key] = int(value) if is_number and value.isdecimal() else value
    return copy.with_document(document)


def _path_span(request: Request, locator: Locator) -> tuple[int, int] | None:
    match = route((locator.path or "").rstrip("/") + "...").exact.fullmatch(request.path)
    return match.span(1) if match else None
