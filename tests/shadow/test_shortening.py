import json
import math
import random

import pytest

from shadowlane.core import documents
from shadowlane.core.config.agents import Redaction
from shadowlane.core.http.message import Headers, Request
from shadowlane.gateway.mirror import shortening
from shadowlane.gateway.mirror.bodies import bodies
from shadowlane.gateway.mirror.shortening import shortened

ROWS = [{"id": number, "tags": ["a", "b"]} for number in range(5000)]


@pytest.mark.parametrize(
    "large",
    [ROWS, {"result": {"rows": ROWS}}, {"text": json.dumps(ROWS)}, {str(n): n for n in range(5000)}],
    ids=["list", "nested", "JSON as text", "many fields"],
)
def test_a_large_document_is_cut_says_so_and_keeps_its_short_fields(large):
    short = shortened({"order": "W1", "large": large}, 6000)
    assert short["order"] == "W1"
    assert "cut]" in json.dumps(short)
    assert len(json.dumps(short)) < 15_000


def test_a_document_that_fits_stays_whole():
    document = {"messages": ROWS[:100], "note": "é" * 1000}
    assert shortened(document, 6000) == document


@pytest.mark.parametrize(
    ("wrap", "most"),
    [(lambda inner: [inner], 100), (lambda inner: {"a": inner}, 6000)],
    ids=["lists", "objects"],
)
def test_each_level_measures_no_more_than_its_room(wrap, most):
    class Number(float):
        measured = 0

        def __str__(self):
            Number.measured += 1
            return "1" * 25

    document = [Number()] * 4000
    for _ in range(20):
        document = wrap(document)
    shortened(document, 6000)
    assert 0 < Number.measured < most


def test_the_size_that_a_level_passes_up_is_that_of_what_it_kept():
    rng = random.Random(1)

    def drawn(depth):
        if not depth:
            return rng.choice([None, 1.5, "a" * rng.randint(0, 300), json.dumps(ROWS[:9])])
        below = [drawn(rng.randrange(depth)) for _ in range(rng.randint(0, 6))]
        return rng.choice([below, {f"key {place}": value for place, value in enumerate(below)}])

    for _ in range(300):
        document, room = drawn(4), rng.choice([0, 300, 2000])
        kept, size = shortening._Shortening(0).value(document, room)
        assert size == shortening._counted(kept, 10**9)
        kept, size = shortening._Shortening(10**6).value(document, room)
        assert size == pytest.approx(len(documents.written(kept)), rel=0.25, abs=2)


@pytest.mark.parametrize("word", ["order", "注文です"])
def test_knowing_the_size_that_was_sent_keeps_about_as_much(word):
    document = {"messages": [{"role": "user", "content": f"{n} {word * 20}"} for n in range(150)], "n": 1}
    counted, written = (shortened(document, 3000, size)["messages"] for size in (math.inf, 40_000))
    assert abs(len(written) - len(counted)) <= 2
    assert written[-20:] == counted[-20:] == document["messages"][-20:]


@pytest.mark.parametrize("levels", [4, 20, 200])
def test_json_within_json_within_json_is_not_stored_larger_than_it_came(levels):
    text = "end"
    for _ in range(levels):  # written in the usual way, each level would double the backslashes
        text = '["' + text.replace("\\", "\\u005c").replace('"', "\\u0022") + '"]'
    request = Request("POST", "/", Headers(), json.dumps([text]).encode())
    stored = json.dumps(bodies(request, {}, Redaction()))
    assert len(stored) < 200
    assert ("end" if levels == 4 else "[cut]") in stored


def test_a_deep_document_is_written_out_only_a_few_times(monkeypatch):
    document, sizes, write = list(range(5000)), [], documents.written
    for _ in range(100):
        document = {"a": [document]}
    monkeypatch.setattr(documents, "written", lambda value: sizes.append(len(write(value))) or write(value))
    assert "cut]" in json.dumps(shortened(document, 6000, size := len(write(document))))
    assert size < sum(sizes) < 5 * size
