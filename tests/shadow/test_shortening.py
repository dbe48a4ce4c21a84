import json

import pytest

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
