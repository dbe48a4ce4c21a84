"""The doctor passes a sound agent, and names the fault of each one that is broken on purpose."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.lane import until
from tests.support.servers import SEEN, read_order, refund
from tests.support.setups import TOOLS, one_version, with_tools

CHAT = "/v1/chat/completions"
USAGE = b'data: {"usage": {"prompt_tokens": 1, "completion_tokens": 1}}\n\n'
DONE = b"data: [DONE]\n\n"


def probe(*calls):
    return {"path": CHAT, "body": {"calls": {"*": list(calls)}}}


@pytest.fixture
def clinic(servers, shadowlane):
    """Live v1 and v2, and the shadow `try` of v2, with a probe that makes the given calls."""

    async def start(*calls, **options):
        options = {
            "armed": False,
            "shadow": {"probe": None},
            "probe": probe(*calls or [read_order()]),
        } | options
        return await with_tools(servers, shadowlane, **options)

    return start


async def faults(lane, status="failed", **options):
    """The findings with that status, by target and check."""
    answer = await lane.post("doctor", options)
    assert answer["ok"] == (not any(check["status"] == "failed" for check in answer["checks"]))
    assert all(check["fix"] for check in answer["checks"] if check["status"] in ("failed", "warning"))
    found = {}
    for check in answer["checks"]:
        if check["status"] == status:
            key = f"{check['target']}: {check['check']}"
            found[key] = found.get(key, "") + check["finding"]
    return found


async def only_fault(lane, where, **options):
    found = await faults(lane, **options)
    assert list(found) == [where], found
    return found[where]


def with_context(agent, choose):
    """Makes the agent's calls carry `choose(headers of the turn)`."""
    usual = agent.call
    agent.call = lambda call, headers: usual(call, choose(headers))


def wait_for_company(agent, together=4):
    """After the lone first probe, turns wait for each other, as slow ones would overlap."""
    barrier = asyncio.Barrier(together)

    async def wait(request):
        if len(agent.seen) > 1:
            await barrier.wait()

    agent.before_calls = wait


def streaming(agent, *pieces, then=None):
    usual = agent.handler

    async def stream(request):
        await usual(request)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for piece in pieces:
            await response.write(piece)
        if then:
            await then(request)
        return response

    agent.handler = stream


async def test_a_sound_agent_passes_and_its_probes_leave_no_trace(clinic):
    world = await clinic(v2={"tool_key": "k" * 16})
    lane = world.lane
    world.v2.tools = lane.tools_url("v2:" + "k" * 16)
    await lane.post("shadows/try/start")
    await lane.begin("ab")
    for agent in (world.v1, world.v2):
        streaming(agent, USAGE, DONE)
        wait_for_company(agent)
    assert list(await faults(lane, "ok")) == [
        *(f"{version}: {check}" for version in ("v1", "v2") for check in ("ids", "answers", "tool calls")),
        *(f"shadow try: {check}" for check in ("answers", "tool calls", "isolation")),
    ]
    assert len(world.v1.seen) == len({seen.headers["x-thread-id"] for seen in world.v1.seen}) == 5
    await lane.get("shadows/try/pairs?thread=t&offset=1")  # stores what is waiting
    assert not [
        row
        for table in ("turns", "pins", "exposures", "pairs")
        for row in lane.select(f"SELECT * FROM {table}")
    ]
    assert not world.billing.ledger and (await lane.get("status"))["shadows"]["try"]["armed"]


async def test_the_command_says_what_to_fix_and_exits_with_1(clinic):
    world = await clinic()
    await world.lane.turn("u", "t")
    status, out, _ = await world.lane.cli("doctor", "--json")
    assert (status, {check["status"] for check in json.loads(out)["checks"]}) == (0, {"ok"})
    world.s2.tools = world.lane.tools_url("v2")
    status, out, _ = await world.lane.cli("doctor")
    assert status == 1 and "FAILED    isolation" in out and "1 failed" in out
    assert f"Point its tool URLs at {world.lane.simulator_url('v2', '<tool server>')}" in out


@pytest.mark.parametrize("kept", [("traceparent", "tracestate"), ("traceparent",)])
@pytest.mark.parametrize(("agent", "target"), [("v1", "v1"), ("s2", "shadow try")])
async def test_a_long_lived_session_with_a_stale_context_is_caught(clinic, agent, target, kept):
    world, session = await clinic(), {}
    with_context(
        getattr(world, agent),
        lambda headers: {name: session.setdefault(name, headers[name]) for name in kept},
    )
    assert "a turn that had ended" in await only_fault(world.lane, f"{target}: tool calls")


@pytest.mark.parametrize(
    ("order", "said"), [("1", "3 of 4 probes had no call"), ("{thread}", "another's context")]
)
async def test_a_context_shared_by_concurrent_turns_is_caught(clinic, order, said):
    world = await clinic(read_order(order))
    wait_for_company(world.v1)
    with_context(world.v1, lambda headers: world.v1.seen[-1].headers)
    answered, usual = asyncio.Barrier(4), world.v1.handler

    async def answer_together(request):
        answer = await usual(request)
        if len(world.v1.seen) > 1:
            await answered.wait()
        return answer

    world.v1.handler = answer_together
    assert said in await only_fault(world.lane, "v1: tool calls")


@pytest.mark.parametrize(
    ("context", "said"),
    [({}, "no trace context"), ({"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}, "not their turn's")],
)
async def test_lost_context_is_caught(clinic, context, said):
    world = await clinic()
    with_context(world.v2, lambda headers: context)
    assert said in await only_fault(world.lane, "v2: tool calls")


@pytest.mark.parametrize(
    ("agent", "url", "where", "said"),
    [
        ("s2", lambda world: world.lane.tools_url("v1"), "shadow try: isolation", "at the tools listener"),
        ("s2", lambda world: world.billing.url, "shadow try: isolation", "real tools directly"),
        ("v1", lambda world: world.billing.url, "v1: tool calls", "real tools directly"),
        ("v2", lambda world: world.lane.simulator_url("v2"), "v2: isolation", "at the simulator listener"),
        ("v2", lambda world: world.lane.tools_url("v1"), "v2: tool calls", "name `v1`"),
    ],
)
async def test_a_wrong_tool_url_is_caught(clinic, agent, url, where, said):
    world = await clinic()
    getattr(world, agent).tools = url(world)
    assert said in await only_fault(world.lane, where)


async def test_a_missing_tool_key_is_caught_and_disarms_nothing(clinic):
    world = await clinic(v2={"tool_key": "k" * 16}, armed=True)
    assert "tool_key" in await only_fault(world.lane, "v2: tool calls")
    assert (await world.lane.get("status"))["shadows"]["try"]["armed"]


async def test_a_tool_server_that_no_probe_calls_is_named(clinic):
    world = await clinic()
    world.lane.config["agents"]["support"]["tool_servers"]["mail"] = {
        "url": world.billing.url + "/m",
        "tools": TOOLS,
    }
    await world.lane.reload()
    assert "`mail`" in (await faults(world.lane, "warning"))["shadow try: isolation"]


async def _cut(request):
    request.transport.abort()


async def _linger(request):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("pieces", "then", "said"),
    [
        ([USAGE], None, "closed without its final event"),
        ([USAGE], _cut, "lost the connection"),
        ([b'data: {"error": {"message": "no"}}\n\n', DONE], None, "an error inside"),
        ([USAGE], _linger, "no complete answer in time"),
        ([USAGE, DONE], _linger, "did not close"),
    ],
)
async def test_a_stream_that_ends_badly_is_caught(clinic, pieces, then, said):
    world = await clinic()
    streaming(world.v1, *pieces, then=then)
    found = await faults(world.lane, version="v1", timeout=1 if then is _linger else 60)
    assert said in found["v1: answers"]


async def test_a_dead_deployment_and_missing_usage_are_named(clinic):
    world = await clinic()
    streaming(world.v1, DONE)
    await world.v2.stop()
    assert await only_fault(world.lane, "v2: answers") == "1 of 1 probes could not connect."
    assert "token usage" in (await faults(world.lane, "warning"))["v1: answers"]


async def test_a_probe_that_is_no_turn_or_has_no_thread_id_is_caught(clinic):
    world = await clinic(probe=probe(read_order()) | {"path": "/chat"})
    assert "not a turn" in await only_fault(world.lane, "v1: ids", version="v1")
    world = await clinic(history="version", identity={"thread": {"json": "conversation"}})
    assert "No thread id" in await only_fault(world.lane, "v1: ids", version="v1")


@pytest.mark.parametrize(("ids", "lacking"), [((None, "t"), "user"), (("u", None), "thread")])
async def test_real_turns_without_ids_are_caught(clinic, ids, lacking):
    world = await clinic(history="version")
    for sent in (("v", "whole"), ids, ids):
        await world.lane.turn(*sent)
    await world.lane.rows("turns", 3)  # a turn is recorded once its run has closed, after its answer
    assert f"No {lacking} id was found in 2 of the latest 3" in await only_fault(world.lane, "traffic: ids")


@pytest.mark.parametrize("context", ["passed", "traceparent", "none"])
async def test_a_probe_never_makes_a_real_write(clinic, context):
    world = await clinic(refund(5, context=context))
    assert "led to a write (`refund`)" in (await faults(world.lane))["shadow try: probe"]
    assert not world.v1.seen
    assert "led to a write" in (await faults(world.lane, version="v1"))["v1: probe"]
    world.s2.tools = world.lane.tools_url("v1")
    assert "shadow try: isolation" in await faults(world.lane)
    assert len(world.v1.seen) == 1 and not world.billing.ledger


async def test_a_probe_that_timed_out_can_not_write_later(clinic):
    world = await clinic()
    world.v1.before_calls = _linger
    await faults(world.lane, version="v1", timeout=1)
    await until(lambda: world.v1.seen)
    late = await world.v1.call(refund(5), world.v1.seen[0].headers)
    assert late["status"] == 403 and not world.billing.ledger


async def test_real_turns_write_as_usual_meanwhile(clinic):
    world, gate = await clinic(), asyncio.Event()

    async def hold_probes(request):
        if not request[SEEN].json.get("real"):
            await gate.wait()

    world.v1.before_calls = hold_probes
    examination = asyncio.create_task(faults(world.lane))
    await until(lambda: world.v1.seen)
    assert (await world.lane.refused("doctor"))[0] == 409
    await world.lane.turn("u", "t", real=True, calls={"*": [refund(5)]})
    gate.set()
    assert await examination == {} and len(world.billing.ledger) == 1


async def test_no_probe_is_sent_while_real_writes_lack_context(clinic):
    world = await clinic()
    await world.lane.turn("u", "t", calls={"*": [refund(5, context="none")]})
    assert "no probe was sent" in await only_fault(world.lane, "traffic: tool calls")
    assert len(world.v1.seen) == 1 and not world.s2.seen


async def test_bad_questions_get_clear_answers(servers, shadowlane):
    lane = await shadowlane(one_version((await servers.agent("v1")).url))
    assert "no probe" in await only_fault(lane, "config: probe")
    for body, status, said in (
        ({"agent": "suport"}, 404, "support"),
        ({"version": "v9"}, 404, "v9"),
        ({"probes": 1}, 400, "probes"),
    ):
        refusal = await lane.refused("doctor", body)
        assert refusal[0] == status and said in refusal[1]


@pytest.mark.parametrize("with_meta", [False, True])
async def test_one_mcp_session_for_all_turns_passes_only_if_each_call_has_its_context(
    servers, shadowlane, http, with_meta
):
    async def tools(request):
        return web.json_response(
            {"jsonrpc": "2.0", "id": request[SEEN].json.get("id"), "result": {"content": []}}
        )

    session = {}

    async def agent(request):
        context = {name: request.headers[name] for name in ("traceparent", "tracestate")}
        params = {"name": "get_order", "arguments": {}} | ({"_meta": context} if with_meta else {})
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        async with http.post(lane.tools_url("v1"), json=call, headers=session.setdefault("headers", context)):
            return web.json_response({})

    billing = {
        "url": (await servers.http(tools)).url,
        "protocol": "mcp",
        "tools": {"get_order": {"effect": "read"}},
    }
    url = (await servers.http(agent)).url
    lane = await shadowlane(one_version(url, tool_servers={"billing": billing}, probe={"path": "/turn"}))
    assert list(await faults(lane)) == ([] if with_meta else ["v1: tool calls"])


async def test_probes_go_on_with_the_thread_id_that_their_setup_was_given(servers, shadowlane):
    async def agent(request):
        return web.json_response(
            {"thread_id": f"made-{len(server.seen)}"} if request.path == "/threads" else {}
        )

    profile = {
        "requests": [
            {"kind": "setup", "route": "POST /threads"},
            {"kind": "turn", "route": "POST /threads/{id}/runs"},
        ],
        "identity": {"thread": {"path": "/threads/{id}"}},
        "answer": {"minted": "thread_id"},
    }
    server, steps = (
        await servers.http(agent),
        {"setup": [{"path": "/threads"}], "path": "/threads/{thread}/runs"},
    )
    lane = await shadowlane(one_version(server.url, profile, probe=steps))
    assert await faults(lane) == {}
    assert [seen.target for seen in server.seen[:2]] == ["/threads", "/threads/made-1/runs"]


async def test_a_shadow_that_can_not_do_without_its_read_gets_the_live_probes(clinic):
    world = await clinic(read_order("{thread}"))
    usual = world.s2.handler

    async def insist(request):
        answer = await usual(request)
        return answer if json.loads(answer.body)["results"][0]["status"] == 200 else web.Response(status=500)

    world.s2.handler = insist
    assert (await faults(world.lane, "ok"))["shadow try: answers"].startswith("All 4 answers were complete")
    world.v1.tools = world.v2.tools = world.billing.url
    assert "could not answer" in (await faults(world.lane, "warning"))["shadow try: answers"]
