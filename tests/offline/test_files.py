import json

import polars as pl
import pytest

from shadowlane.analysis.offline import BadInput
from shadowlane.analysis.offline.columns import Wanted
from shadowlane.analysis.offline.table import Table, read_table

IDS, SCORES = ["007", "7", "café"], [1.0, 1234.5, None]
CLEAN = 'id,score,note\n007,1,"a, b"\n7,1234.5,c\ncafé,,d\n'
RECORDS = [{"id": "007", "score": True}, {"id": 7, "score": 1234.5}, {"id": "café"}]
LINES = "\n".join(map(json.dumps, RECORDS))


def read(path, decimal=None):
    table = read_table(path, Wanted(("id", "score")), decimal)
    return table.labels("id").to_list(), table.numbers("score").to_list()


def column(*cells, separator=";"):
    return f"id{separator}score\n" + "".join(f'a{separator}"{cell}"\n' for cell in cells)


SAVED_AS = {
    "clean.csv": CLEAN,
    "bom.csv": "\ufeff" + CLEAN,
    "windows.CSV": CLEAN.replace("\n", "\r\n"),
    "old mac [1].csv": CLEAN.replace("\n", "\r"),
    "european.csv": "ID;Score\n007;TRUE\n7;1.234,5\ncafé;\n;\n;\n",
    "french.csv": "sep=;\nid;score\n007;1\n7;1\u202f234,5\ncafé;#N/A\n",
    "tabs.tsv": "id\tscore\n007\t1\n7\t1234.5\ncafé\tNA\n",
    "title.csv": 'Scores, by "id\n\n' + CLEAN,
    "gaps.csv": CLEAN.replace("\n7", "\n\n   \n,,\n7"),
    "spaces.csv": 'id , note, score \n 007 , "a, b", 1\n7, c, "1,234.5"\ncafe\u0301, d, \n',
    "trailing.csv": "id,score\n007,1,\n7,1.2345e3,\ncafé,,\n",
    "inches.csv": 'id,note,score\n007,5" disk,1\n7,,1234.5\ncafé,8" disk,\n',
    "transcript.csv": CLEAN.replace("a, b", 'a, ""b""\n' * 20_000),
    "list.json": json.dumps(RECORDS, indent=1),
    "wrapped.json": json.dumps({"tags": ["a"], "results": RECORDS}),
    "python.json": json.dumps([*RECORDS[:2], {"id": "café", "score": float("nan")}]),
    "lines.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n").replace('"score"', '"Score"'),
    "python.jsonl": LINES.replace('e9"', 'e9", "score": NaN').replace("7,", "7.0,"),
    "lines.json": LINES,
    "table.parquet": {"Id": IDS, "score": [1.0, 1234.5, float("nan")], "x": [[1]] * 3},
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(save, name):
    assert read(save(SAVED_AS[name], name)) == (IDS, SCORES)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1.5", "1.250"], [1.5, 1.25]),
        (["1.234.567", "1.250"], [1234567, 1250]),
        (["85%", "7,5 %", ""], [0.85, 0.075, None]),
        (["", "NA"], [None, None]),
        (["PASS", "fail", "Yes", "\u22122"], [1, 0, 1, -2]),
    ],
)
def test_a_column_settles_its_own_number_format(save, cells, numbers):
    assert read(save(column(*cells)))[1] == numbers


@pytest.mark.parametrize(
    ("cell", "separator", "point", "comma"), [("1.250", ";", 1.25, 1250), ("1,250", ",", 1250, 1.25)]
)
def test_a_mark_that_could_be_either_is_never_guessed(save, cell, separator, point, comma):
    path = save(column(cell, "980", separator=separator))
    with pytest.raises(BadInput, match=r"row 2.*--decimal"):
        read(path)
    assert read(path, "point")[1] == [point, 980]
    assert read(path, "comma")[1] == [comma, 980]


def test_a_key_that_first_appears_far_down_is_found(save):
    assert read(save('{"id": 1}\n' * 3000 + '{"id": 2, "score": 5}', "a.jsonl"))[1][-1] == 5


def test_long_numeric_ids_stay_apart(save):
    ids = [2**70, 2**70 + 1, 2**53 + 1]
    path = save(json.dumps([{"id": each, "score": 1} for each in ids]), "a.json")
    assert read(path)[0] == [str(each) for each in ids]


REFUSED = [
    ("a.csv", "", "is empty"),
    ("a.csv", "id,score\n", "no rows"),
    ("a.csv", "Title\nid;points\na;1\n", "no column 'score'; the file has 'id', 'points'"),
    ("a.csv", "id,score,score\na,1,2\n", "2 columns are named 'score'"),
    ("a.csv", "Title\nid,score\na,1\n\nb,#DIV/0!\n", "row 5, column 'score': '#DIV/0!' is not a number"),
    ("a.csv", "id,score\na,inf\n", "'inf' is too large"),
    ("a.csv", "id,score\na,1\n,2\n", "row 3, column 'id': the cell beside '2' is empty"),
    ("a.csv", "id,score,note\na,1,\nb,1,5,\n", "row 3 has 4 cells but the header has 3"),
    ("a.csv", 'id,score\na,1\n"b,2\nc,3\n', "row 3 has a quote that is not closed"),
    ("a.csv", "id,score\na,1\nTotal,1\n,\n", "looks like a summary"),
    ("a.csv", column("1,5", "2,5", "3.5"), "row 4, column 'score': '3.5' has another decimal mark"),
    ("a.csv", column("5%", "0.5"), "'5%' is not a number"),
    ("a.csv", column("1\x1b[2J"), r"'1\x1b[2J' is not a number"),
    ("a.csv", CLEAN.encode("cp1252"), "not UTF-8"),
    ("a.csv", CLEAN.encode("utf-16"), "not UTF-8"),
    ("a.xlsx", b"PK", "save the sheet as CSV"),
    ("a.parquet", CLEAN, "not valid Parquet"),
    ("a.parquet", {"id": ["a"], "score": [[1]]}, "holds List values"),
    ("a.parquet", {"id": [2.0**60], "score": [1]}, "too large to be an exact id"),
    ("a.parquet", {"id": ["a"], "score": pl.Series([1], dtype=pl.Duration)}, "holds Duration values"),
    ("a.json", "[]", "no rows"),
    ("a.json", "[1, 2]", "record 1 is not a JSON object"),
    ("a.json", '{"id": ["a"], "score": [1]}', "expected a list of records"),
    ("a.json", "[" * 100_000, "nested too deeply"),
    ("a.jsonl", LINES + '\n{"id": "cut', "line 4 is not valid JSON"),
    ("a.jsonl", LINES.replace("score", "points"), "no column 'score'; the file has 'id', 'points'"),
    ("a.jsonl", LINES.replace("true", '{"a": 1}'), "record 1, column 'score'"),
]


@pytest.mark.parametrize(("name", "content", "cause"), REFUSED, ids=[cause for *_, cause in REFUSED])
def test_a_file_that_cannot_be_trusted_is_refused_with_the_cause(save, name, content, cause):
    with pytest.raises(BadInput) as refusal:
        read(save(content, name))
    assert cause in str(refusal.value)


def test_a_damaged_file_is_read_or_refused_and_never_crashes(save, random):
    refused = 0
    for name in ("clean.csv", "european.csv", "list.json", "python.jsonl", "table.parquet"):
        whole = save(SAVED_AS[name], name).read_bytes()
        for _ in range(80):
            damaged = bytearray(whole)
            damaged[random.integers(len(whole))] = random.choice(list(b'\0\n\r",;{[\xff'))
            try:
                read(save(bytes(damaged[: random.choice([len(whole), random.integers(len(whole))])]), name))
            except BadInput:
                refused += 1
    assert 100 < refused < 400


@pytest.mark.parametrize("ids", [1, 3000, 10**9])
def test_rows_are_grouped_by_label_however_it_is_spelled(random, ids):
    numbers = random.integers(ids, size=10_000).tolist()
    spellings = random.choice(["zoë {}", " zoë {}", "zoe\N{COMBINING DIAERESIS} {}"], len(numbers))
    cells = [spelling.format(number) for spelling, number in zip(spellings, numbers, strict=True)]
    groups, labels = Table(pl.DataFrame({"id": cells})).groups("id")
    assert labels.to_list() == [f"zoë {number}" for number in dict.fromkeys(numbers)]
    assert labels.gather(groups.of_row).to_list() == [f"zoë {number}" for number in numbers]


def test_durations_are_refused_as_ids(tmp_path):
    path = tmp_path / "waits.parquet"
    pl.DataFrame({"id": pl.Series([1]).cast(pl.Duration), "score": [1]}).write_parquet(path)
    with pytest.raises(BadInput, match="holds Duration values"):
        read(path)
