"""Profiles that users write or extend in their config."""

import json
import re
import uuid
from pathlib import Path

import pytest
from aiohttp import web
from ruamel.yaml import YAML

from shadowlane.core.config.load import load
from shadowlane.core.config.profile import Profile, built_in_names, written_out
from shadowlane.core.errors import UserError
from tests.profiles import contract
from tests.profiles.wire import frame, said, stream
from tests.support.servers import SEEN
from tests.support.setups import one_version

MANUAL = (Path(__file__).parents[2] / "docs" / "profiles.md").read_text()
EXTENDED, WRITTEN = (
    YAML(typ="safe").load(block)["agents"]["support"]["profile"]
    for block in re.findall(r"```yaml\n(agents:.*?)```", MANUAL, re.DOTALL)
)


def agent_named(name):
    tickets = set()

    async def answer(request):
        if request.path == "/tickets":
            tickets.add(made := str(uuid.uuid4()))
            return web.json_response({"ticket": {"id": made}})
        if request.path.split("/")[2] not in tickets:
            raise web.HTTPNotFound
        if request.method == "GET":
            return web.json_response({})
        text = request[SEEN].json["text"]
        done = [frame({"tokens": {"in": 11, "out": 7}}, "done")]
        ending = {"fail": [frame({"kind": "problem"})], "cut": []}.get(text, done)
        return await stream(request, [frame({"kind": "text", "value": said(name, text)}), *ending])

    return answer


class Chat(contract.Chat):
    async def say(self, text):
        post, options = self.lane.http.post, {"headers": {"x-customer": self.user}, "raise_for_status": True}
        if not self.ids:
            async with post(f"{self.lane.url}/tickets", **options) as answer:
                self.ids.append((await answer.json())["ticket"]["id"])
        body = {"text": text, "ping": f"https://client.example/{contract.SECRET}"}
        async with post(f"{self.lane.url}/tickets/{self.ids[0]}/replies", json=body, **options) as answer:
            return json.loads((await answer.read()).split(b"\n")[0][6:])["value"]

    async def look_back(self):
        (await self.lane.http.get(f"{self.lane.url}/tickets/{self.ids[0]}", raise_for_status=True)).release()


class TestTheManualsOwnProfile(contract.Contract, contract.Failures):
    profile, chat, errors = WRITTEN, Chat, ()
    failures = ((True, "fail", "reported_error"), (True, "cut", "incomplete"))

    async def agent(self, name):
        return await self.servers.http(agent_named(name))


async def test_an_extended_profile_keeps_what_it_does_not_change(servers, shadowlane):
    async def answer(request):
        return web.json_response({"usage": {"prompt_tokens": 3}, **request[SEEN].json})

    lane = await shadowlane(one_version((await servers.http(answer)).url, EXTENDED))
    await lane.turn("ann", path="/warm-up/chat/completions")
    await lane.turn("ann", path="/ask", choices=[{"finish_reason": "content_filter"}])
    await lane.turn("ann")
    turns = await lane.rows("turns", 2, order="started_at")
    assert [(turn["failure"], turn["input_tokens"]) for turn in turns] == [("reported_error", 3), (None, 3)]


def test_a_condition_or_locator_replaces_the_built_in_one_whole():
    changes = {
        "extends": "anthropic",
        "answer": {"ends": {"data": "bye"}},
        "identity": {"thread": {"query": "t"}},
    }
    profile = Profile(**written_out(changes))
    assert (profile.answer.ends[0].event, profile.identity.thread[0].header) == (None, None)


def test_the_manual_lists_every_built_in_profile():
    assert [name for name in built_in_names() if f"| `{name}` |" not in MANUAL] == []


TURN = {"kind": "turn", "route": "POST /x"}


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ("langchain", "no such profile; use one of a2a, adk"),
        ({"extends": ["adk"]}, "no such profile"),
        ({"history": "client"}, "profile.requests.*is required"),
        ({"extends": "adk", "answer": {"usgae": {}}}, "profile.answer.usgae.*usage"),
        ({"extends": "adk", "answer": {"minted": "$.items[0].id"}}, "keys joined by dots"),
        ({"extends": "adk", "answer": {"minted": "type=response.done|.id"}}, "minted.*empty"),
        ({"extends": "adk", "answer": {"ends": {"json": "type", "one_of": []}}}, "at least one value"),
        (
            {"extends": "adk", "requests": [TURN | {"kind": "setup", "poll": {"url": "{id}"}}]},
            r"requests\[0\].*only a turn",
        ),
        ({"requests": [TURN | {"poll": {"url": "runs/latest"}}]}, "poll.*name the run"),
        ({"requests": [TURN | {"poll": {"url": "https://other.example/{id}"}}]}, "without a host"),
    ],
)
def test_a_faulty_profile_is_refused_with_its_key_and_the_fix(tmp_path, profile, message):
    path = tmp_path / "shadowlane.yaml"
    path.write_text(json.dumps(one_version("http://127.0.0.1:1", profile)))
    with pytest.raises(UserError, match=message):
        load(path)
