"""Sends turns. Each thread has four turns and each user two threads, with a thousand threads open at a time."""

import asyncio
import itertools
import json
import time

import httptools

_OPEN_THREADS = 1000
_numbers = itertools.count()


def body(size=1024, **options):
    document = {"model": "support", "messages": [{"role": "user", "content": ""}], **options}
    document["messages"][0]["content"] = ("Where is my order? " * (size // 19 + 1))[
        : size - len(json.dumps(document))
    ]
    return json.dumps(document).encode()


def _request(content, turns_a_thread):
    number = next(_numbers)
    thread = number // (turns_a_thread * _OPEN_THREADS) * _OPEN_THREADS + number % _OPEN_THREADS
    return (
        b"POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer sk-bench\r\n"
        b"Content-Type: application/json\r\nUser-Agent: bench\r\nAccept: */*\r\nX-User-Id: user-%d\r\n"
        b"X-Thread-Id: thread-%d-%d\r\nContent-Length: %d\r\n\r\n%b"
    ) % (thread // 2, turns_a_thread, thread, len(content), content)


class Client(asyncio.Protocol):
    def __init__(self):
        self.parser, self.events = httptools.HttpResponseParser(self), 0
        self.done = None

    @classmethod
    async def to(cls, port):
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port))[1]

    def turn(self, content, turns_a_thread=4):
        self.done = asyncio.get_running_loop().create_future()
        self.transport.write(_request(content, turns_a_thread))
        return self.done

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.parser.feed_data(data)

    def connection_lost(self, error):
        if self.done and not self.done.done():
            self.done.set_exception(ConnectionError("the connection closed in mid-answer"))

    def on_body(self, piece):
        self.events += piece.count(b"data: {")

    def on_message_complete(self):
        if (status := self.parser.get_status_code()) == 200:
            self.done.set_result(None)
        else:
            self.done.set_exception(RuntimeError(f"a turn got status {status}"))


async def back_to_back(port, turns, content, connections=32, turns_a_thread=4):
    """Returns the stream events that arrived."""
    left = iter(range(turns))

    async def talk():
        client = await Client.to(port)
        for _ in left:
            await client.turn(content, turns_a_thread)
        client.transport.close()
        return client.events

    return sum(await asyncio.gather(*(talk() for _ in range(connections))))


async def streams(port, count, over_seconds=1.0, may_break=0):
    """Begun one by one, so that their events don't come in step. Returns the events that arrived."""
    running = []
    for _ in range(count):
        running.append(asyncio.create_task(back_to_back(port, 1, body(stream=True), 1)))
        await asyncio.sleep(over_seconds / count)
    results = await asyncio.gather(*running, return_exceptions=True)
    if len(broken := [result for result in results if isinstance(result, Exception)]) > may_break:
        raise broken[0]
    return sum(result for result in results if result not in broken)


async def at_rate(port, rate, seconds):
    """Sorted latencies in milliseconds. A slow answer holds back no later turn."""
    idle, latencies, content, running = [await Client.to(port) for _ in range(8)], [], body(), set()

    async def one():
        began = time.perf_counter()
        client = idle.pop() if idle else await Client.to(port)
        await client.turn(content)
        latencies.append((time.perf_counter() - began) * 1000)
        idle.append(client)

    start = time.perf_counter()
    for number in range(int(rate * seconds)):
        await asyncio.sleep(max(start + number / rate - time.perf_counter(), 0))
        running.add(asyncio.create_task(one()))
    await asyncio.gather(*running)
    for client in idle:
        client.transport.close()
    return sorted(latencies)
