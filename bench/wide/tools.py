"""Tool calls at the live tools listener, and the same calls at the simulator when their turn is mirrored.

An agent makes its calls one after another, and a figure is the time that it waits for one.
"""

import asyncio
import itertools
import statistics
import time
from collections import defaultdict

from bench.wide import wire
from bench.wide.stage import SCALES
from tests.support.setups import BIG_REFUND, TOOLS

CALLS, KILOBYTES = 20, 100
_TURNS = 3
_PROTOCOLS = {"http": "HTTP", "mcp": "MCP"}
_threads = itertools.count()


def _lines(kilobytes):
    """Many small values, which cost more than one long text."""
    return [
        {"sku": f"A-{number}", "name": "Garden chair, green", "count": 2, "price": number % 90 + 10.05}
        for number in range(kilobytes * 14)
    ]


def _call(protocol, number, lines):
    """Every second one is a write."""
    tool, arguments = ("get_order", "refund")[number % 2], {"amount": 20, "lines": lines}
    if protocol == "mcp":
        params = {
            "name": tool,
            "arguments": {"order_id": f"o{number // 2}"} | (arguments if number % 2 else {}),
        }
        return "POST", "", wire.encoded({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    order = f"/orders/o{number // 2}"
    return ("POST", f"{order}/refund", wire.encoded(arguments)) if number % 2 else ("GET", order, b"")


class _Shop:
    """The live agent, its shadow and their real tools."""

    def __init__(self):
        self.calls, self.waits, self.shadow_ended = [], {}, asyncio.Event()
        self.set_result(0)

    def set_result(self, kilobytes):
        result = wire.encoded({"status": "done", "lines": _lines(kilobytes)})
        in_mcp = {
            "jsonrpc": "2.0",
            "id": 1,
            "result": {"content": [{"type": "text", "text": result.decode()}]},
        }
        self._results = {"http": wire.json_answer(result), "mcp": wire.json_answer(wire.encoded(in_mcp))}

    async def __call__(self, request):
        name = request.path.split("/")[1]
        if name in self._results:
            return self._results[name]
        listener, version = ("tools", "v1") if name == "v1" else ("simulator", "v2")
        client, waits = await self.lane.client(listener), []
        context = {name: request.headers[name] for name in ("traceparent", "tracestate")}
        for server, method, path, body in self.calls:
            began = time.perf_counter()
            answer = await client.send(method, f"/support/{version}/{server}{path}", body, **context)
            waits.append(time.perf_counter() - began)
            assert b"done" in answer[:200] or not self.waits, answer[:300]
        client.transport.close()
        self.waits[listener] = statistics.mean(waits) * 1000
        if listener == "simulator":
            self.shadow_ended.set()
        return wire.json_answer(b"{}")


def _config(url):
    by_name = {name: {"effect": tool["effect"]} for name, tool in TOOLS.items()}
    agent = {
        "baseline": "v1",
        "versions": {"v1": {"url": f"{url}/v1"}, "v2": {"url": f"{url}/v2", "shadow_url": f"{url}/s2"}},
        "tool_servers": {
            "http": {"url": f"{url}/http", "tools": TOOLS},
            "mcp": {"url": f"{url}/mcp", "protocol": "mcp", "tools": by_name},
        },
        "safety_rules": [BIG_REFUND],
    }
    shadow = {"agent": "support", "version": "v2", "probe": {"path": "/ask", "body": {}}}
    return {"agents": {"support": agent}, "shadows": {"try": shadow}}


async def _waits(shop, protocol, calls, argument_kilobytes=0, result_kilobytes=0):
    lines, found, client = _lines(argument_kilobytes), defaultdict(list), await shop.lane.client("gateway")
    shop.calls = [(protocol, *_call(protocol, number, lines)) for number in range(calls)]
    shop.set_result(result_kilobytes)
    for _ in range(_TURNS):
        shop.shadow_ended.clear()
        await client.send("POST", "/ask", b"{}", x_thread_id=f"t{next(_threads)}")
        await asyncio.wait_for(shop.shadow_ended.wait(), 60)
        await shop.lane.flush()
        for listener, wait in shop.waits.items():
            found[listener].append(wait)
    client.transport.close()
    return {listener: statistics.median(waits) for listener, waits in found.items()}


async def _armed(shop, lane):
    shop.lane, shop.calls = lane, [(protocol, *_call(protocol, 1, [])) for protocol in _PROTOCOLS]
    await lane.api("shadows/try/start", "POST")


async def rows(stage):
    sizes = {
        f"one of {CALLS} calls": lambda scale: (CALLS * scale,),
        f"one of 6 calls, the writes with {KILOBYTES} KB of arguments": lambda scale: (6, KILOBYTES * scale),
        f"one of 6 calls, with {KILOBYTES // 2} KB results": lambda scale: (6, 0, KILOBYTES // 2 * scale),
    }
    async with wire.serving(shop := _Shop()) as url, stage.lane(_config(url)) as lane:
        await _armed(shop, lane)
        for (protocol, name), (work, size) in itertools.product(_PROTOCOLS.items(), sizes.items()):
            small, large = [await _waits(shop, protocol, *size(scale)) for scale in SCALES]
            for listener, label in (("tools", "live"), ("simulator", "simulated")):
                yield f"{name}, {label}: {work}", "ms", small[listener], large[listener]
        readout = await lane.api("shadows/try/readout")
        assert readout["pairs"] and not readout["effects"]["different"], readout
