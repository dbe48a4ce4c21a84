"""Relays an answer that tells clients where the agent is, with the gateway in the agent's place."""

import re
from contextlib import suppress

from shadowlane.core import documents
from shadowlane.core.config.profile import Links
from shadowlane.core.http.connection import Check, Connection
from shadowlane.core.http.encodings import Undecodable, decode_whole
from shadowlane.core.http.message import Origin, Request, drop_hop_by_hop
from shadowlane.core.http.relay import point_redirect_here
from shadowlane.core.http.reply import Reply
from shadowlane.core.http.upstream import whole_answer

MAX_BYTES = 2**20
_URL = re.compile(r"(https?://[^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)


async def relay_with_own_links(
    connection: Connection, request: Request, reply: Reply, prefix: str, links: Links, last_check: Check
) -> None:
    """`prefix` is the path at which the gateway shows the agent."""
    status, headers, body = await whole_answer(connection, request, MAX_BYTES, last_check)
    drop_hop_by_hop(headers)
    point_redirect_here(headers, connection.origin, prefix)
    document = None
    with suppress(Undecodable):
        document = documents.parse(decode_whole(headers.get("content-encoding"), body))
    if _relink(document, links, _public_base(request), prefix, connection.origin):
        body = documents.dump(document)
        for name in ("content-encoding", "etag", "last-modified", "content-digest", "repr-digest"):
            headers.popall(name, None)
        headers["Content-Length"] = str(len(body))
        headers.add("Vary", "X-Forwarded-Host, X-Forwarded-Proto")
    reply.start(status, connection.reason, headers)
    await reply.send_and_wait(body, True)


def _public_base(request: Request) -> str:
    """Where proxies stand in a row, the first value is the one that the client used."""
    scheme, host = (
        request.headers.get(f"x-forwarded-{part}", "").partition(",")[0].strip() for part in ("proto", "host")
    )
    return f"{scheme}://{host}"


def _relink(document: documents.Json, links: Links, base: str, prefix: str, agent: Origin) -> bool:
    """Whether anything changed. An agent often knows itself by another name than ours, so any host is replaced."""
    changed = False
    for container, key in (slot for path in links.rewrite for slot in documents.slots(document, path)):
        if not (url := _URL.fullmatch(str(container[key]))):
            continue
        path = url[2] or "/"
        if not (url[1] == base and (path + "/").startswith(prefix + "/")):
            below = agent.relative(path)
            container[key], changed = base + prefix + (path if below is None else below), True
    for path in links.drop if changed else ():
        documents.remove(document, path)
    return changed
