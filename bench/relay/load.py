"""Sends turns. Each thread has four turns and each user two threads, with a thousand threads open at a time."""

import asyncio
import hashlib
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


def conversation():
    """About 1 KB too, but in several messages, with numbers and personal data for the redaction to find."""
    texts = (
        "You are the support agent of a shop. Be brief. Never refund more than 500 EUR: ask a person instead.",
        'Hi, order 48213-77 (placed 2027-01-02, 89.90 EUR) hasn\'t come. Tracking says:\n"held at depot 12".',
        "Sorry about that! I can see the parcel, DE0034043416, at the depot. Shall I resend it or refund it?",
        "Refund, please: it was a present for Zoë. Write to customer@example.com, or call +49 30 23125 000.",
        "Done: 89.90 EUR goes back to the card ending in 4242 within 3-5 days. See https://example.com/r/48213.",
        "Thanks. Can I still use the voucher WINTER-10 on a new order, and would it arrive before Friday?",
    )
    roles = ("system", *("user", "assistant") * 3)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return json.dumps(
        {"model": "support", "messages": messages, "temperature": 0.2}, ensure_ascii=False
    ).encode()


def agent_request():
    """About 11 KB: a long system prompt with a link and an address, eight tools, and three rounds of calls."""
    system, *said = (message["content"] for message in json.loads(conversation())["messages"])
    fields = {name: {"type": "string", "description": said[4][:50]} for name in ("order", "reason", "amount")}
    schema = {"type": "object", "properties": fields, "required": ["order"]}
    tools = [
        {"type": "function", "function": {"name": f"tool_{n}", "description": system, "parameters": schema}}
        for n in range(8)
    ]
    prompt = (
        f"{system} " * 30 + "See https://example.com/help/returns-and-refunds, or write to help@example.com."
    )
    messages = [{"role": "system", "content": prompt}]
    order = {"id": "48213-77", "status": "shipped", "items": [{"sku": "x1", "price": 12.5}] * 3}
    for number in range(3):
        call = {"id": f"call_{number:024}", "type": "function"}
        call["function"] = {"name": "tool_1", "arguments": json.dumps({"order": order["id"]})}
        messages += [
            {"role": "user", "content": said[2 * number]},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(order)},
            {"role": "assistant", "content": " ".join([said[1]] * 4)},
        ]
    return json.dumps({"model": "support", "messages": messages, "tools": tools}, ensure_ascii=False).encode()


def _request(content, turns_a_thread, random_ids):
    number = next(_numbers)
    thread = number // (turns_a_thread * _OPEN_THREADS) * _OPEN_THREADS + number % _OPEN_THREADS
    ids = b"user-%d" % (thread // 2), b"thread-%d-%d" % (turns_a_thread, thread)
    if random_ids:
        ids = [hashlib.sha256(name).hexdigest()[:36].encode() for name in ids]
    return (
        b"POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer sk-bench\r\n"
        b"Content-Type: application/json\r\nUser-Agent: bench\r\nAccept: */*\r\nX-User-Id: %b\r\n"
        b"X-Thread-Id: %b\r\nContent-Length: %d\r\n\r\n%b"
    ) % (*ids, len(content), content)


class Client(asyncio.Protocol):
    def __init__(self):
        self.parser, self.events = httptools.HttpResponseParser(self), 0
        self.done = None

    @classmethod
    async def to(cls, port):
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port))[1]

    def turn(self, content, turns_a_thread=4, random_ids=False):
        return self.ask(_request(content, turns_a_thread, random_ids))

    def ask(self, request):
        self.done = asyncio.get_running_loop().create_future()
        self.transport.write(request)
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
        if self.done.cancelled():
            return
        if (status := self.parser.get_status_code()) == 200:
            self.done.set_result(None)
        else:
            self.done.set_exception(RuntimeError(f"a turn got status {status}"))


async def back_to_back(port, turns, content, connections=32, turns_a_thread=4, random_ids=False):
    """Returns the stream events that arrived."""
    left = iter(range(turns))

    async def talk():
        client = await Client.to(port)
        for _ in left:
            await client.turn(content, turns_a_thread, random_ids)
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
