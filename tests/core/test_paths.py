import random

import pytest

from shadowlane.core import documents
from shadowlane.core.paths import finder, steps

KEYS = ["a", "b", "0", "1"]
STEPS = [*KEYS, "a|b", "b|0", "1|0", "a?", "0?", "a|b?", "*", "**", "a=x|true", "a!=x", "0=x"]


def children(node):
    if isinstance(node, list):
        return {str(place): child for place, child in enumerate(node)}
    return node if isinstance(node, dict) else {}


def followed(node, route):
    """The manual's table, read out step by step."""
    if not route:
        return [] if node is None else [node]
    (kind, keys, values), below = route[0], children(node)
    if kind == "**":
        deeper = [found for child in below.values() for found in followed(child, route[:1])]
        reached = [node, *deeper] if isinstance(node, dict | list) else []
    elif kind in ("=", "!="):
        reached = [node] * (isinstance(node, dict) and (node.get(keys[0]) in values) == (kind == "="))
    else:
        reached = [below[key] for key in (below if kind == "*" else keys) if key in below]
        reached = reached or [node] * (kind == "optional")
    return [found for child in reached for found in followed(child, route[1:])]


def drawn(rng, depth):
    if not depth:
        return rng.choice([None, "x", "", "ab", True, False, 0, 2.5])
    below = {key: drawn(rng, rng.choice([0, depth - 1])) for key in rng.sample(KEYS, rng.randint(0, 4))}
    return rng.choice([below, below, list(below.values())])


def test_compiled_paths_find_what_their_steps_describe():
    rng, hits = random.Random(1), 0
    for _ in range(500):
        paths = [".".join(rng.choices(STEPS, k=rng.randint(0, 4))) for _ in range(rng.randint(0, 3))]
        for document in (drawn(rng, rng.randint(0, 4)) for _ in range(10)):
            expected = [found for path in paths for found in followed(document, steps(path))]
            assert repr(finder(*paths)(document)) == repr(expected), (paths, document)
            hits += bool(expected)
    assert 1000 < hits < 4000


@pytest.mark.parametrize("length", [16, 17, 200])
def test_a_path_may_be_of_any_length(length):
    document = "end"
    for _ in range(length):
        document = [document]
    assert documents.find(document, ".".join("*" * length)) == ["end"]
    assert documents.find(document, ".".join("*" * (length + 1))) == []


@pytest.mark.parametrize("key", ["'", '"', "\\", "{a}", "\r", "a)): raise #", "found", "\ud83d"])
def test_a_key_is_only_ever_text(key):
    assert documents.find({key: [{key: key}]}, f"{key}.*.{key}={key}.{key}") == [key]
