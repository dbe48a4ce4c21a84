"""Turns a live request into one that is safe to send to a shadow."""

import hashlib
import re
from collections.abc import Callable
from functools import partial
from urllib.parse import quote, unquote, unquote_to_bytes

from msgspec import structs

from shadowlane.core import documents
from shadowlane.core.config.agents import Version
from shadowlane.core.config.conditions import any_holds
from shadowlane.core.http.encodings import Undecodable
from shadowlane.core.http.message import Headers, Request
from shadowlane.core.ids import clean_id
from shadowlane.core.pacing import Steps, at_once
from shadowlane.core.paths import finder
from shadowlane.gateway import locators
from shadowlane.gateway.answers import Source
from shadowlane.gateway.arrivals import Arrival
from shadowlane.gateway.exchange import with_overrides
from shadowlane.gateway.mirror.withholding import form_of, is_secret, with_form, without_secrets

_THREAD_NAME = re.compile(r"(thread|session|conversation|chat|context)s?([-_]?id)?$", re.I)
# How JSON, a multipart part and XML name a field. As one pattern they would be far slower on a large upload.
_FIELD_NAMES = tuple(
    map(re.compile, (rb'"([\w-]{1,64})"\s*:', rb'; name="?([\w-]{1,64})', rb"</(?:\w{1,16}:)?([\w-]{1,64})>"))
)
# Live turns wait while a form is taken apart.
_MAX_FORM_BYTES = 256 * 2**10
# A shorter id could be an ordinary word or number, so it is replaced only where a locator or a name points.
_DISTINCTIVE_LENGTH = 8
_WORTH_SEARCHING = 20

Ids = dict[str, str | None]
"""The shadow's id for each live one; None where the live run minted one and the shadow did not."""


class Unmirrorable(Exception):
    """Its text is the counted reason."""


def shadow_request(arrival: Arrival, shadow: str, version: Version, known: Ids) -> tuple[Request, Ids]:
    """The request, and the ids with any that it added."""
    return at_once(making_safe(arrival, shadow, version, known))


def making_safe(arrival: Arrival, shadow: str, version: Version, known: Ids) -> Steps[tuple[Request, Ids]]:
    try:
        _check_isolation(arrival, version)
        yield
        request = without_secrets(arrival.request, arrival.agent)
        yield
        request, ids = _with_shadow_ids(arrival, request, shadow, known)
        yield
        request = _replace_everywhere(request, ids)
        if request.document is None:
            _check_other_body(request, ids)
    except Undecodable:
        raise Unmirrorable("not_isolated") from None
    return with_overrides(request, version, shadow_headers(version), arrival.kind == "turn"), ids


def _check_isolation(arrival: Arrival, version: Version) -> None:
    """The candidate's own body overrides can declare a hosted tool too."""
    live, rules = arrival.request, arrival.agent.profile.mirror
    sent = live.document
    if version.body and arrival.kind == "turn" and isinstance(sent, dict):
        sent = documents.merged(sent, version.body)
    if (
        sent is None
        and live.body
        and (rules.refuse or rules.strip or len(form_of(live) or "") > _MAX_FORM_BYTES)
    ):
        raise Unmirrorable("not_isolated")
    if any_holds(rules.refuse, sent):
        raise Unmirrorable("not_isolated")


def _check_other_body(request: Request, ids: Ids) -> None:
    """What is not JSON or a form's own field can't be cleaned, so it must need no cleaning."""
    form = form_of(request)
    body = unquote_to_bytes(form.replace("+", " ").encode("latin-1")) if form else request.plain_body()
    names = {name.decode() for pattern in _FIELD_NAMES for name in pattern.findall(body)}
    if any(is_secret(name) or _THREAD_NAME.search(name) for name in names) or any(
        len(live_id) >= _DISTINCTIVE_LENGTH and live_id.encode() in body for live_id in ids
    ):
        raise Unmirrorable("not_isolated")


def _with_shadow_ids(arrival: Arrival, request: Request, shadow: str, known: Ids) -> tuple[Request, Ids]:
    live, profile, ids = arrival.request, arrival.agent.profile, dict(known)

    def own(live_id: str, is_number: bool) -> str:
        if live_id not in ids:
            ids[live_id] = _own_id(shadow, live_id, is_number or live_id.isdecimal())
        return _translated(live_id, ids)

    # Minted ids come first: where one is also the thread's id, a made-up one would name nothing.
    if places := arrival.rule.references + profile.references + profile.mirror.needs_twin:
        twin = partial(_twin, ids, set(map(clean_id, finder(*profile.mirror.restated)(live.document))))
        for locator in places:
            request = locators.rewrite(live, request, locator, twin)
    for locator in arrival.agent.client_id_locators:
        request = locators.rewrite(live, request, locator, own)
    return request, ids


def _twin(ids: Ids, restated: set[str | None], live_id: str, _: bool) -> str:
    return live_id if live_id in restated else _translated(live_id, ids)


def shadow_headers(version: Version) -> dict[str, str]:
    return version.plain_headers | version.shadow_headers


def with_minted(ids: Ids, live: dict[str, Source], shadow: dict[str, Source]) -> Ids:
    """Pairs the ids that the two answers minted, by where and in what order they appeared."""
    # A local id, such as `call_1`, may be used again for something else.
    ids = {live_id: twin for live_id, twin in ids.items() if not (live_id in live and live[live_id].local)}
    taken = set(ids.values())
    spare = {minted: source for minted, source in shadow.items() if source.local or minted not in taken}
    for live_id, source in live.items():
        if live_id not in ids:
            twin = next((minted for minted, other in spare.items() if other == source), None)
            spare.pop(twin or "", None)
            if twin or not source.local:
                ids[live_id] = twin
    return ids


def _own_id(shadow: str, live_id: str, numeric: bool) -> str:
    """A UUID, since some runtimes take nothing else, unless the live id is a number."""
    digits = hashlib.sha256(f"{shadow}:{live_id}".encode()).hexdigest()
    if numeric:
        return str(2**52 + int(digits[:12], 16))
    variant = "89ab"[int(digits[16], 16) & 3]  # `uuid.UUID` takes several times as long as the hash
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:32]}"


def _translated(live_id: str, ids: Ids) -> str:
    shadow_id = ids.get(live_id)
    if shadow_id is None:
        raise Unmirrorable("unknown_id")  # sending it would touch the live thread
    return shadow_id


def _replace_everywhere(request: Request, ids: Ids) -> Request:
    """Wherever a whole value is a live id: runtimes also take one from places that no locator names."""
    document = request.document
    if not ids.keys().isdisjoint(request.headers.values()):
        request = structs.replace(request, headers=_replaced_headers(ids, request.headers))
    if "%" in request.target or any(map(request.target.__contains__, ids)):
        request = structs.replace(request, target=_replaced_encoded(ids, request.target))
    if document is None:
        return with_form(request, _replaced_encoded(ids, form)) if (form := form_of(request)) else request
    # Searching for a few ids is much quicker than taking the document apart.
    if len(ids) <= _WORTH_SEARCHING and not documents.may_hold(document, ids):
        return request
    changed = _map_keys_and_values(document, partial(_replaced, ids))
    return request if changed == document else request.with_document(changed)


def _replaced(ids: Ids, name: str, text: str) -> str:
    is_id = text in ids and (len(text) >= _DISTINCTIVE_LENGTH or _THREAD_NAME.search(name))
    return _translated(text, ids) if is_id else text


def _replaced_headers(ids: Ids, headers: Headers) -> Headers:
    return Headers([(name, _replaced(ids, name, value)) for name, value in headers.items()])


def _replaced_encoded(ids: Ids, encoded: str) -> str:
    """In a path, query or form, each piece is named by the one before it."""
    pieces = re.split(r"([/?&=])", encoded)
    for place in range(0, len(pieces), 2):
        plain = unquote(pieces[place])
        if (changed := _replaced(ids, pieces[place - 2] if place else "", plain)) != plain:
            pieces[place] = quote(changed, safe="")
    return "".join(pieces)


def _map_keys_and_values(
    document: documents.Json, change: Callable[[str, str], str], name: str = ""
) -> documents.Json:
    """`change` is given the name of a field, and its value as text."""
    if isinstance(document, dict):
        return {change("", key): _map_keys_and_values(value, change, key) for key, value in document.items()}
    if isinstance(document, list):
        return [_map_keys_and_values(value, change, name) for value in document]
    if type(document) is int and (changed := change(name, str(document))) != str(document):
        return int(changed) if changed.isdecimal() else changed
    return change(name, document) if isinstance(document, str) else document
