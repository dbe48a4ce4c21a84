"""Agents that cost as little as Python allows. Run as a program, it prints its ports and serves until killed."""

import asyncio
import json
import sys

import httptools
import uvloop

NAMES = ("v1", "v2", "shadow", "hung")
EVENTS = 100
EVENT_SECONDS = 0.05
_COMMON = {"id": "chatcmpl-1", "created": 1, "model": "support"}
_USAGE = {"prompt_tokens": 250, "completion_tokens": 200, "total_tokens": 450}
_MESSAGE = {"role": "assistant", "content": "Your parcel left the depot today. " * 23}


def _chunk(text):
    return b"%x\r\n%b\r\n" % (len(text), text)


def _event(choices, **rest):
    document = _COMMON | {"object": "chat.completion.chunk", "choices": choices, **rest}
    return _chunk(f"data: {json.dumps(document)}\n\n".encode())


_BODY = json.dumps(
    _COMMON
    | {"object": "chat.completion", "usage": _USAGE}
    | {"choices": [{"index": 0, "message": _MESSAGE, "finish_reason": "stop"}]}
).encode()
_HEAD = b"HTTP/1.1 200 OK\r\nDate: Mon, 04 Jan 2027 12:00:00 GMT\r\nContent-Type: "
_ANSWER = _HEAD + b"application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(_BODY), _BODY)
_STREAM_HEAD = _HEAD + b"text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_WORD = _event([{"index": 0, "delta": {"content": " parcel"}, "finish_reason": None}])
_END = _event([], usage=_USAGE) + _chunk(b"data: [DONE]\n\n") + b"0\r\n\r\n"
served = dict.fromkeys((*NAMES, "streams under way"), 0)


class Agent(asyncio.Protocol):
    def __init__(self, name):
        self.name, self.parser, self.body = name, httptools.HttpRequestParser(self), b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        body, self.body = self.body, b""
        if not body:
            counts = json.dumps(served).encode()
            self.transport.write(
                _HEAD + b"application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(counts), counts)
            )
            return
        served[self.name] += 1
        if self.name == "hung":
            return
        if b'"stream":true' in body[-200:].replace(b" ", b""):
            self.transport.write(_STREAM_HEAD + _WORD)
            if b'"hold"' not in body:
                served["streams under way"] += 1
                self.stream(EVENTS - 1)
        else:
            self.transport.write(_ANSWER)

    def stream(self, left):
        asyncio.get_running_loop().call_later(EVENT_SECONDS, self.send_event, left - 1)

    def send_event(self, left):
        is_open = not self.transport.is_closing()
        if is_open:
            self.transport.write(_WORD if left else _END)
        if is_open and left:
            self.stream(left)
        else:
            served["streams under way"] -= 1


async def main():
    loop, ports = asyncio.get_running_loop(), {}
    for name in NAMES:
        server = await loop.create_server(lambda name=name: Agent(name), "127.0.0.1", 0, backlog=8192)
        ports[name] = server.sockets[0].getsockname()[1]
    print(json.dumps(ports), flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    uvloop.run(main())
