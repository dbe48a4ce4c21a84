"""What it takes, besides its body, to send a stored turn again."""

from itertools import product
from urllib.parse import parse_qsl, quote, unquote, urlencode

from shadowlane.core import documents
from shadowlane.core.config.agents import Redaction
from shadowlane.core.documents import Json
from shadowlane.core.redaction import MAX_ITEMS, redacted_json, redacted_text
from shadowlane.gateway import locators
from shadowlane.gateway.answers import AnswerReader
from shadowlane.gateway.arrivals import Arrival

_PROTOCOL_HEADERS = (
    "accept",
    "content-type",
    *map("-".join, product(("anthropic", "openai", "a2a"), ("version", "beta", "extensions"))),
)


def envelope(arrival: Arrival, answer: AnswerReader | None, named: bool) -> Json:
    """Redacted. `named` says that the thread has an id, which a replay can replace with its own."""
    request, agent = arrival.request, arrival.agent
    rules, headers = agent.redact, {}
    for name in sorted(filter(request.headers.__contains__, (*agent.identity_headers, *_PROTOCOL_HEADERS))):
        headers[name] = redacted_text(request.headers.getall(name)[-1], rules)
    for place in agent.thread_locators:
        if place.cookie and (thread := locators.read(request, place)):
            headers["cookie"] = f"{place.cookie}={redacted_text(thread, rules)}"
    path = "/".join([part and _path_part(part, rules) for part in request.path.split("/")])
    if request.query and (
        query := documents.parse(redacted_json(dict(parse_qsl(request.query)), rules) or "")
    ):
        path += "?" + urlencode(query, errors="replace")
    minted = list(answer.minted.items())[:MAX_ITEMS] if answer else []
    return {
        "method": request.method,
        "path": path,
        "headers": headers,
        "minted": {redacted_text(found, rules): source.place for found, source in minted},
        "named": named,
    }


def _path_part(part: str, rules: Redaction) -> str:
    hidden = redacted_text(unquote(part), rules)
    return hidden if hidden.isascii() and hidden.isalnum() else quote(hidden, safe=":@", errors="replace")
