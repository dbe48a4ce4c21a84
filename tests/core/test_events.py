import gzip
import itertools
import random

import pytest

from shadowlane.core.automata import Words
from shadowlane.core.http.events import Event, EventReader
from shadowlane.core.http.message import Headers

STREAM = {"content-type": "text/event-stream; charset=utf-8"}


def read(data, cuts, headers=STREAM, wanted=None):
    reader = EventReader(Headers(headers), wanted)
    edges = [0, *sorted(cuts), len(data)]
    pieces = [data[start:end] for start, end in itertools.pairwise(edges)]
    return [
        event for number, piece in enumerate(pieces, 1) for event in reader.feed(piece, number == len(pieces))
    ]


@pytest.mark.parametrize("seed", range(40))
def test_events_are_the_same_however_the_stream_is_cut(seed):
    rng = random.Random(seed)
    newline = rng.choice(["\n", "\r\n", "\r"])
    events, text = [], rng.choice(["", "\ufeff"])
    for _ in range(rng.randint(1, 12)):
        name = rng.choice([None, "delta", "error"])
        lines = ["".join(rng.choices('a:é€😀{"} ', k=rng.randint(0, 9))) for _ in range(rng.randint(1, 3))]
        fields = (
            [f"event: {name}"] * bool(name) + [f"data: {line}" for line in lines] + [": comment", "id: 7"]
        )
        text += newline.join(fields) + newline * rng.randint(2, 4) + rng.choice(["", f": ping{newline * 2}"])
        events.append(Event(name, "\n".join(lines).encode()))
    for data, headers in (
        (text.encode(), STREAM),
        (gzip.compress(text.encode()), STREAM | {"content-encoding": "gzip"}),
    ):
        assert read(data, [], headers) == events
        assert read(data, range(len(data)), headers) == events
        assert read(data, rng.choices(range(len(data)), k=8), headers) == events


@pytest.mark.parametrize("ending", [b"\n\n", b"\n\n\n"])
def test_a_large_piece_is_searched_event_by_event_only_near_a_wanted_word(ending):
    class Counted(Words):
        searches = 0

        def any_in(self, data):
            self.searches += 1
            return super().any_in(data)

    values = [b"%d" % number + b" usage" * (number in (7, 9000, 19_999)) for number in range(20_000)]
    data, wanted = b"".join(b"data: " + value + ending for value in values), Counted(["usage"])
    assert [event.data for event in read(data, [])] == values
    assert [event.data for event in read(data, [], wanted=wanted)] == [
        b"7 usage",
        b"9000 usage",
        b"19999 usage",
    ]
    assert wanted.searches < 2000


def test_a_last_event_counts_without_its_blank_line():
    assert read(b"data:1\n\ndata: [DONE]\n", [4]) == [Event(None, b"1"), Event(None, b"[DONE]")]


def test_a_body_that_is_no_stream_is_one_event():
    assert read(b'{"a":\n\n1}', [2, 6], {}) == [Event(None, b'{"a":\n\n1}')]


@pytest.mark.parametrize(
    ("encoding", "data"),
    [("gzip", b"not gzip"), ("compress", b"x"), ("gzip", gzip.compress(bytes(40 * 2**20)))],
    ids=["corrupt", "unknown", "too large"],
)
def test_what_cannot_be_decoded_is_marked_unreadable(encoding, data):
    reader = EventReader(Headers({"content-encoding": encoding}))
    assert (reader.feed(data, True), reader.unreadable) == ([], True)


@pytest.mark.parametrize("seed", range(20))
def test_only_the_events_with_a_wanted_word_are_read_however_the_stream_is_cut(seed):
    rng = random.Random(seed)
    words, newline = ['"usage"', '"error"', "error", "[DONE]"], rng.choice(["\n", "\r\n", "\r"])
    texts = ["".join(rng.choices([*words, "a", '"', "err", "usage"], k=rng.randint(1, 2))) for _ in range(12)]
    data = "".join(f"data: {text}" + newline * rng.randint(2, 3) for text in texts).encode()
    wanted = [Event(None, text.encode()) for text in texts if any(word in text for word in words)]
    for cuts in ([], range(len(data)), rng.choices(range(len(data)), k=8)):
        assert read(data, cuts, wanted=Words(words)) == wanted


@pytest.mark.parametrize("word", ["[DONE]", '"größe"', "a|b", "."])
def test_a_word_is_found_as_it_is_spelt_even_among_bytes_that_are_no_text(word):
    assert Words(["other", word]).any_in(b"\xff\xc3" + word.encode() + b"\xed\xa0")
    assert not Words(["other", word]).any_in(b"DONE a b")
    assert not Words([]).any_in(word.encode())
