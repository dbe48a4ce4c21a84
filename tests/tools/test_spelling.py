"""The quick ways of reading and writing arguments, against the standard library's JSON."""

import json
import math
import random

import pytest

from shadowlane.core.documents import may_hold
from shadowlane.core.tools.spelling import canonical, parse_strictly

KEYS = ('"a"', '"A"', r'"\u0041"', '"ß"', '"ss"', '"\u212a"', '"k"', '":"', r'"\u003a"', r'"\u003A"', '"b"')
VALUES = ("1", "2.0", "1e16", "-0", str(10**30), "null", '"x:y"', r'"\u003a"', r'"\\"', r'"\ud83d"', "1e999")


def random_object(chance, depth=2):
    values = [
        f"[{random_object(chance, depth - 1)}]" if depth and chance.random() < 0.3 else chance.choice(VALUES)
        for _ in range(chance.randrange(4))
    ]
    return "{" + ", ".join(f"{chance.choice(KEYS)} : {value}" for value in values) + "}"


def test_keys_that_another_parser_would_merge_are_found_in_any_spelling():
    def noting_twins(pairs):
        twins.extend(
            a for a, one in pairs for b, other in pairs if a.casefold() == b.casefold() and one != other
        )
        return dict(pairs)

    chance, doubted = random.Random(0), 0
    for _ in range(4000):
        body, twins = random_object(chance).encode(), []
        expected = json.loads(body, object_pairs_hook=noting_twins)
        document, doubt = parse_strictly(body)
        assert (repr(document), bool(doubt)) == (repr(expected), bool(twins)), body
        doubted += bool(doubt)
    assert 400 < doubted < 3600


@pytest.mark.parametrize("beside", [0, None, math.nan, "half \ud83d"])
def test_only_equal_arguments_have_equal_text(beside):
    groups = [(20, 20.0), (0, -0.0), (10**16, 1e16), (int(1e300), 1e300), ([1, 2], [1.0, 2.0])]
    groups += [
        (value,) for value in (10**30 + 1, 20.05, 1e-7, "20", "20.0,", True, 1, None, math.nan, math.inf)
    ]
    texts = []
    for group in groups:
        orders = [{"v": value, "w": beside} for value in group] + [{"w": beside, "v": group[-1]}]
        (text,) = set(map(canonical, orders))
        assert repr(json.loads(text)["v"]) == repr(group[0])
        texts.append(text)
    assert len(set(texts)) == len(groups)


@pytest.mark.parametrize("text", ["t-1", 'a"b\\', "é\n", "17"])
def test_an_id_is_never_overlooked(text):
    assert may_hold({"note": [f"see {text}."]}, ["other", text])
    assert may_hold({"note": f"\ud83d {text}"}, [text])
    assert not may_hold({"note": "nothing"}, [text])
