"""The copy of a generic agent's request holds nothing with which a shadow could touch the real world."""

import gzip
import json
import uuid
from urllib.parse import parse_qs

import pytest
from aiohttp import web

from shadowlane.core.config.agents import Agent
from shadowlane.core.http.message import Headers, Request
from shadowlane.gateway.arrivals import identify
from shadowlane.gateway.mirror.requests import Unmirrorable, shadow_request
from tests.shadow.helpers import outcomes
from tests.simulator.pairs import play
from tests.support.servers import SEEN, read_order
from tests.support.setups import with_tools

FORM = {"content-type": "application/x-www-form-urlencoded"}


def copy_of(body, thread="thread-one", target="/chat", headers=None):
    agent = Agent(baseline="v1", versions={"v1": {"url": "http://live"}})
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    live = Request("POST", target, Headers({"x-thread-id": thread} | (headers or {})), body)
    return shadow_request(identify("support", agent, live), "try", agent.versions["v1"], {})[0]


def test_each_thread_gets_a_uuid_of_its_own_and_the_same_one_again():
    made, again = ([copy_of({}, f"t{n}").headers["x-thread-id"] for n in range(100)] for _ in range(2))
    assert made == again == [str(uuid.UUID(thread, version=4)) for thread in made]
    assert len(set(made)) == 100


@pytest.mark.parametrize("thread", [7, 123456789, "t1"])
def test_a_thread_id_is_replaced_wherever_it_is_named_and_a_number_stays_one(thread):
    body = {"sessionId": thread, "config": {"thread_id": thread}, "amount": 7, "say": "t1"}
    target = f"/threads/{thread}/chat?conversation={thread}&page=7"
    copy = copy_of(body, str(thread), target, {"x-chat-id": str(thread)})
    own = type(thread)(copy.headers["x-thread-id"])
    assert own != thread
    assert copy.document == body | {"sessionId": own, "config": {"thread_id": own}}
    assert copy.target == f"/threads/{own}/chat?conversation={own}&page=7"
    assert copy.headers["x-chat-id"] == str(own)


def test_credentials_are_dropped_in_camel_case_too():
    kept = {"maxTokens": "5", "issueKey": "A-1", "text": "hi"}
    secrets = dict.fromkeys(("clientSecret", "userToken", "userPassword", "bearer"), "hush")
    assert copy_of(kept | secrets).document == kept


def test_a_credential_header_is_dropped_after_another_spelling_of_its_name():
    copy = copy_of({}, headers={"x-usertoken": "hush", "x-userToken": "hush"})
    assert "x-usertoken" not in copy.headers


@pytest.mark.parametrize("zipped", [False, True])
def test_a_form_is_cleaned_like_json(zipped):
    body = b"text=caf%C3%A9+callback&token=hush&response_url=hush&user%5Bpassword%5D=hush&in=thread-one"
    headers = FORM | ({"content-encoding": "gzip"} if zipped else {})
    copy = copy_of(gzip.compress(body) if zipped else body, headers=headers)
    fields = parse_qs(copy.plain_body().decode())
    assert fields == {"text": ["café callback"], "in": [copy.headers["x-thread-id"]]}


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b"payload=%7B%22response_url%22%3A%22hush%22%7D", FORM),
        (b'--x\r\nContent-Disposition: form-data; name="callback_url"\r\n\r\nhush\r\n--x--', {}),
        (b'--x\r\nContent-Disposition: form-data; name="thread_id"\r\n\r\n7\r\n--x--', {}),
        (b"<turn><a:ReplyTo>hush</a:ReplyTo></turn>", {}),
        (b'{"webhook": "hush",}', {}),
        (b"go on with thread-one", {}),
        pytest.param(b"a=" + b"x" * 2**18, FORM, id="a large form"),
        (b"anything", {"content-encoding": "unheard-of"}),
    ],
)
def test_a_body_that_needs_cleaning_and_cannot_be_cleaned_is_not_mirrored(body, headers):
    with pytest.raises(Unmirrorable, match="not_isolated"):
        copy_of(body, headers=headers)


@pytest.mark.parametrize("headers", [{}, FORM])
@pytest.mark.parametrize("body", [b"", b"I want a callback & my token", b'; name="photo"\r\n\r\n\xff\xd8'])
def test_any_other_body_is_copied_as_it_is(body, headers):
    assert copy_of(body, headers=headers).body == body


async def test_a_link_to_another_tool_server_leads_to_the_simulator_and_makes_no_difference(
    servers, shadowlane
):
    world = await with_tools(servers, shadowlane, v1={"tool_key": "k" * 16}, armed=False)
    lane, mail = world.lane, await servers.billing()
    lane.config["agents"]["support"]["tool_servers"]["mail"] = {"url": mail.url}
    await lane.reload()
    await lane.post("shadows/try/start")
    world.v1.tools = lane.tools_url("v1:" + "k" * 16)
    real, simulated = f"{mail.url}/send", lane.simulator_url("v2", "mail") + "/send"

    async def linking(request):
        return web.json_response({"link": real})

    world.billing.handler = linking
    live, shadow = ([read_order(), {"path": "/notes", "json": {"see": link}}] for link in (real, simulated))
    pair = await play(world, live, shadow)
    assert (pair.seen[0], pair.effects) == ({"link": simulated}, {"same": 1})


@pytest.mark.parametrize("history", ["client", "version"])
async def test_a_turn_that_is_redirected_counts_once(servers, shadowlane, history):
    world = await with_tools(servers, shadowlane, history=history)
    answer = world.v1.handler

    async def adding_a_slash(request):
        if request[SEEN].target.endswith("/"):
            return await answer(request)
        return web.Response(status=307, headers={"location": f"{request.url}/"})

    world.v1.handler = adding_a_slash
    turns = [(await world.lane.turn("u", "t"))["turn"] for _ in range(2)]
    assert await outcomes(world.lane, 2) == ["compared"] * 2
    assert [turn["id"] for turn in await world.lane.rows("turns", 2)] == turns
    assert (len(world.v1.seen), len(world.s2.seen)) == (4, 2)
