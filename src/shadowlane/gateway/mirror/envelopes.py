"""What it takes, besides its body, to send a stored turn again."""

from collections.abc import Callable
from functools import lru_cache
from itertools import islice, product
from urllib.parse import parse_qsl, quote, unquote, urlencode

from shadowlane.core import documents
from shadowlane.core.documents import Json
from shadowlane.core.names import remembered
from shadowlane.core.redaction import MAX_ITEMS, Redactor, redacted_json
from shadowlane.gateway import locators
from shadowlane.gateway.answers import AnswerReader
from shadowlane.gateway.arrivals import Arrival

_PROTOCOL_HEADERS = (
    "accept",
    "content-type",
    *map("-".join, product(("anthropic", "openai", "a2a"), ("version", "beta", "extensions"))),
)


def envelope(arrival: Arrival, answer: AnswerReader | None, named: bool, redactor: Redactor) -> Json:
    """Redacted. `named` says that the thread has an id, which a replay can replace with its own."""
    request, agent = arrival.request, arrival.agent
    sent, headers, minted = request.headers, {}, {}
    for name in _PROTOCOL_HEADERS:
        if name in sent:
            headers[name] = redactor.name(sent.getall(name)[-1])[0]
    for name in agent.identity_headers:
        if name in sent:
            headers[name] = redactor.text(sent.getall(name)[-1])
    for place in agent.thread_locators:
        if place.cookie and (thread := locators.read(request, place)):
            headers["cookie"] = f"{place.cookie}={redactor.text(thread)}"
    path, _, query = request.target.partition("?")
    path = _paths_of(redactor)(path)
    if query and (kept := documents.parse(redacted_json(dict(parse_qsl(query)), agent.redact) or "")):
        path += "?" + urlencode(kept, errors="replace")
    if answer and answer.minted:
        for found, source in islice(answer.minted.items(), MAX_ITEMS):
            minted[redactor.text(found)] = source.place
    return {"method": request.method, "path": path, "headers": headers, "minted": minted, "named": named}


@lru_cache(maxsize=64)
def _paths_of(redactor: Redactor) -> Callable[[str], str]:
    return remembered(lambda path: "/".join([_path_part(part, redactor) for part in path.split("/")]))


def _path_part(part: str, redactor: Redactor) -> str:
    hidden = part and redactor.text(unquote(part))
    return hidden if hidden.isascii() and hidden.isalnum() else quote(hidden, safe=":@", errors="replace")
