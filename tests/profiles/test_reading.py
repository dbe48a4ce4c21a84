"""Seeded properties of the reader, on events drawn from each profile's own rules."""

import gzip
import json
import random

import pytest

from shadowlane.core import documents
from shadowlane.core.automata import Words
from shadowlane.core.config.profile import Profile, built_in_names, written_out
from shadowlane.core.http.message import Headers, json_request
from shadowlane.core.paths import steps
from shadowlane.gateway.answers import AnswerReader

SCALARS = [None, True, False, 0, 3, 40, "", "é😀", "id-1", "id-2", "a/b", {"x": 1}]
ODD_PROFILE = {
    "requests": [{"kind": "turn", "route": "..."}],
    "answer": {
        "ends": [{"json": "state", "one_of": ["a/b", "é😀"]}, {"json": "done=true.n", "none_of": [0]}],
        "errors": {"json": "**.code", "one_of": ["id-*"]},
        "usage": {"input": "größe?.n", "output": "0"},
    },
}


def rules_of(name):
    return Profile(**ODD_PROFILE if name == "odd" else written_out(name)).answer


def holding(path, value, rng):
    """A document with `value` at `path`."""
    for step in reversed(steps(path)):
        if step.kind in ("=", "!="):
            value = (
                value | {step.keys[0]: rng.choice([*step.values, "other"])} if type(value) is dict else value
            )
        elif step.kind in ("*", "**") or step.keys[0].isdecimal():
            value = [value] * rng.randint(1, 2)
        elif step.kind == "key" or rng.random() < 0.5:
            value = {rng.choice(step.keys): value}
    return value


def random_message(rules, rng):
    calls, messages = rules.tool_calls, rules.messages
    fields = [(path, rng.randint(0, 99)) for _, path in rules.usage.parts]
    fields = fields * (rng.random() < 0.3) + [(path, "é😀 ") for path in rules.text if rng.random() < 0.5]
    fields += [
        (path, rng.choice(SCALARS)) for path in (*rules.minted, *rules.local_ids) if rng.random() < 0.1
    ]
    if calls and rng.random() < 0.2:
        call = {}
        for paths in (calls.name, calls.arguments, calls.id):
            call = (
                documents.merged(call, holding(rng.choice(paths), rng.choice(["a", "b"]), rng))
                if paths
                else call
            )
        fields.append((rng.choice(calls.at), call))
    if messages:
        fields += [(path, f"m{rng.randint(1, 6)}") for path in messages.key if rng.random() < 0.9]
        kinds = [c for c in (messages.adds, messages.earlier and messages.earlier.until) if c]
        fields += [(c.json_, c.one_of[0]) for c in kinds if rng.random() < 0.3]
    message = {}
    for path, value in fields:
        message = documents.merged(message, holding(path, value, rng))
    return message


def random_event(rules, rng, sign_rate):
    document, name, data = random_message(rules, rng), None, None
    if rules.messages:
        document = holding(rng.choice(rules.messages.at), document, rng)
    if rng.random() < sign_rate:
        sign = rng.choice([*rules.ends, *rules.reopens] * 3 + [*rules.errors])
        name, data = sign.event, sign.data
        if sign.json_:
            document = holding(sign.json_, rng.choice(sign.one_of or SCALARS), rng)
    text = json.dumps(document, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1])).replace(
        "/", "\\/"
    )
    return [f"event: {name}"] * bool(name) + [f"data: {line}" for line in (data or text).split("\n")] + [""]


def read(rules, body, cuts=(), *, keep_content, headers=None):
    request = json_request("/", {"input": {"messages": [1]}}, {})
    headers = Headers({"content-type": "text/event-stream", **(headers or {})})
    reader = AnswerReader(rules, request, 200, headers, keep_content=keep_content)
    edges = [0, *sorted(cuts), len(body)]
    for number in range(1, len(edges)):
        reader.feed(body[edges[number - 1] : edges[number]], number == len(edges) - 1)
    aliases = [minted for minted, source in reader.minted.items() if not source.local]
    facts = (reader.failure, reader.reached_end, *reader.tally.totals(), aliases)
    return facts, (reader.text, reader.client_calls, reader.minted)


@pytest.mark.parametrize("name", [*built_in_names(), "odd"])
def test_neither_the_cuts_nor_the_skipping_of_events_changes_the_reading(name):
    rules, thorough, readings = rules_of(name), rules_of(name), []
    vars(thorough).update(telltale=None, content_telltale=Words([""]))  # it reads all of each event
    for seed in range(60):
        rng = random.Random(seed)
        lines = [
            line for _ in range(rng.randint(1, 10)) for line in random_event(rules, rng, 0.1 + seed % 2 * 0.6)
        ]
        body = rng.choice(["\n", "\r\n", "\r"]).join([*lines, ""]).encode()
        facts, content = read(thorough, body, keep_content=True)
        for cuts in (rng.choices(range(len(body)), k=9), range(0, len(body), 1 if seed < 5 else 61)):
            assert read(rules, body, cuts, keep_content=True) == (facts, content), seed
            assert read(rules, body, cuts, keep_content=False)[0] == facts, seed
        zipped = gzip.compress(body)
        cuts = rng.choices(range(len(zipped)), k=9)
        assert read(rules, zipped, cuts, keep_content=False, headers={"content-encoding": "gzip"})[0] == facts
        readings.append(facts)
    assert {None, "reported_error"} <= {facts[0] for facts in readings}
    assert len({repr(facts) for facts in readings}) > 5


TEXT_EVENTS = {
    "openai-chat": {"id": "c", "choices": [{"index": 0, "delta": {"content": "an error"}}], "usage": None},
    "openai-responses": {"type": "response.output_text.delta", "item_id": "m", "delta": "hi"},
    "anthropic": {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "hi"}},
    "langgraph": [
        {"type": "AIMessageChunk", "id": "m", "usage_metadata": None},
        {"run_id": "r", "thread_id": "t"},
    ],
    "a2a": {"id": 1, "result": {"artifactUpdate": {"taskId": "t", "contextId": "c", "artifact": {}}}},
    "ag-ui": {"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": "hi"},
    "adk": {"id": "e", "invocationId": "i", "partial": True, "content": {"parts": [{"text": "hi"}]}},
}


@pytest.mark.parametrize("name", TEXT_EVENTS)
def test_an_event_that_holds_only_text_is_not_parsed(name):
    assert not rules_of(name).telltale.any_in(documents.dump(TEXT_EVENTS[name]))


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ({"prompt_tokens": 0, "completion_tokens": 0}, (0, 0)),
        ({"prompt_tokens": 3}, (3, None)),
        ({"prompt_tokens": "3", "completion_tokens": True}, (None, None)),
        ({"prompt_tokens": -1, "completion_tokens": 10**30}, (None, None)),
        ([], (None, None)),
    ],
)
def test_a_count_that_is_missing_or_absurd_is_unknown(usage, tokens):
    facts, _ = read(
        rules_of("openai-chat"), f"data: {json.dumps({'usage': usage})}\n\n".encode(), keep_content=False
    )
    assert facts[2:4] == tokens


@pytest.mark.parametrize(
    ("path", "found", "left"),
    [
        ("a|c", [1, {"a": 2}], {"b": [{"t": "x", "a": 3}, {"t": True}, 4]}),
        ("c?.a", [2], None),
        ("d?.a", [1], None),
        ("a.id?", [1], {"c": {"a": 2}, "b": [{"t": "x", "a": 3}, {"t": True}, 4]}),
        ("c.a?", [2], {"a": 1, "c": {}, "b": [{"t": "x", "a": 3}, {"t": True}, 4]}),
        ("b.*.t=x|true", [{"t": "x", "a": 3}, {"t": True}], {"a": 1, "c": {"a": 2}, "b": [4]}),
        ("b.*.t!=x", [{"t": True}], None),
        ("b.2", [4], None),
        ("b.0|2|3", [{"t": "x", "a": 3}, 4], None),
        ("b.a", [], None),
        ("b.a?.*.a", [3], None),
        ("*.*.t", ["x", True], None),
        ("**.a", [1, 2, 3], {"c": {}, "b": [{"t": "x"}, {"t": True}, 4]}),
    ],
)
def test_paths(path, found, left):
    document = {"a": 1, "c": {"a": 2}, "b": [{"t": "x", "a": 3}, {"t": True}, 4]}
    assert documents.find(document, path) == found
    assert [container[key] for container, key in documents.slots(document, path)] == found
    if left:
        documents.remove(document, path)
        assert document == left
