"""A request held in memory, and the rules for which headers may cross a proxy."""

from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from msgspec import Struct
from multidict import CIMultiDict, istr

from shadowlane.core import documents
from shadowlane.core.http.encodings import Undecodable, decode_whole
from shadowlane.core.names import remembered

if TYPE_CHECKING:
    Headers = CIMultiDict[str]
else:
    Headers = CIMultiDict  # calling a subscripted class is four times slower

_HOP_BY_HOP = tuple(
    map(
        istr,
        (
            "connection",
            "keep-alive",
            "proxy-authenticate",
            "proxy-authorization",
            "proxy-connection",
            "te",
            "trailer",
            "transfer-encoding",
            "upgrade",
        ),
    )
)
_UNPARSED: Any = object()


class Request(Struct, gc=False):
    method: str
    target: str
    """Path and query exactly as they were sent."""
    headers: Headers
    body: bytes = b""
    _document: documents.Json = _UNPARSED

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> str:
        return self.target.partition("?")[2]

    @property
    def document(self) -> documents.Json:
        """The body as JSON, or None. Callers must not change it in place."""
        if self._document is _UNPARSED:
            try:
                self._document = documents.parse(self.plain_body()) if self.body else None
            except Undecodable:
                self._document = None
        return self._document

    def plain_body(self) -> bytes:
        encoding = self.headers.get("content-encoding")
        return decode_whole(encoding, self.body) if encoding else self.body

    def drop_body(self) -> None:
        self.body, self._document = b"", None

    def with_document(self, document: documents.Json) -> "Request":
        headers = self.headers.copy()
        headers.popall("content-encoding", None)
        return Request(self.method, self.target, headers, documents.dump(document), document)

    def copy(self) -> "Request":
        return Request(self.method, self.target, self.headers.copy(), self.body, self._document)

    def with_headers(self, changes: dict[str, str]) -> "Request":
        changed = self.copy()
        for name, value in changes.items():
            changed.headers[name] = value
        return changed


def json_request(target: str, document: documents.Json, headers: dict[str, str]) -> Request:
    request = Request("POST", target, Headers({"content-type": "application/json"}))
    return request.with_document(document).with_headers(headers)


class Origin(Struct, frozen=True, cache_hash=True):
    """A configured URL, taken apart once."""

    host: str
    port: int
    tls: bool
    authority: str
    path: str

    def target(self, rest: str) -> str:
        """Where `rest`, a request target below this URL, lies on the server."""
        return self.path.rstrip("/") + rest if rest[:1] == "/" else (self.path or "/") + rest

    def relative(self, url: str) -> str | None:
        """The reverse of `target`, for a URL or an absolute path; None if it leads elsewhere."""
        base = self.path.rstrip("/")
        for prefix in (f"http://{self.authority}{base}", f"https://{self.authority}{base}", base):
            rest = url.removeprefix(prefix)
            if url.startswith(prefix) and rest[:1] in ("", "/", "?") and not rest.startswith("//"):
                return rest if prefix or rest.startswith("/") else None
        return None


@cache
def origin(url: str) -> Origin:
    parts = urlsplit(url)
    tls = parts.scheme == "https"
    return Origin(parts.hostname or "", parts.port or (443 if tls else 80), tls, parts.netloc, parts.path)


def drop_hop_by_hop(headers: Headers) -> None:
    if present := headers.keys() & _HOP_BY_HOP:
        for name in (*present, *",".join(headers.getall("connection", ())).split(",")):
            headers.popall(name.strip(), None)


_media_type = remembered(lambda value: value.partition(";")[0].strip().lower())


def media_type(headers: Headers) -> str:
    return _media_type(headers.get("content-type", ""))


def head_bytes(first_line: str, headers: Headers) -> bytes:
    lines = [first_line, *map(": ".join, headers.items()), "\r\n"]
    return "\r\n".join(lines).encode("utf-8", "surrogateescape")
