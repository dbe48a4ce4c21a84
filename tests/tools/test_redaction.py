import json
import random
import re

import pytest

from shadowlane.core import redaction
from shadowlane.core.config.agents import Redaction
from shadowlane.core.redaction import redacted_json
from shadowlane.core.sensitive_text import HIDDEN, PATTERNS, _without_cards, without_sensitive

SECRET = "s3cr3tValue0123456789"


def redacted(document, **rules):
    return json.loads(redacted_json(document, Redaction(**rules)))


@pytest.mark.parametrize(
    "document",
    [
        {"clientSecret": SECRET},
        {"auth[token]": SECRET},
        {"a": [{"new_pwd": SECRET}]},
        {"headers": [{"name": "X-Api-Key", "value": SECRET}]},
        f' {{"password": "{SECRET}"}}',
        f'cut short: {{"api_key": "{SECRET}", "a',
        f"https://shop.example/hook?next=/a?b=1&access_token={SECRET}&x=1",
        f"postgresql://app:{SECRET}@db/orders",
        f"http://tools:8082/support/v1:{SECRET}/billing",
        f"Authorization: Bearer {SECRET}",
        json.dumps(json.dumps({"a": "\n", "password": ["a " + SECRET]})),
        "got: " + json.dumps({"arguments": json.dumps({"password": SECRET})}),
        "got: " + json.dumps([json.dumps([json.dumps({"api_key": SECRET})])]),
        f'run(token=\\"{SECRET}\\")',
        f'password: "{SECRET}"',
        f"Header was x-api-key: {SECRET}",
        f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n-----END RSA PRIVATE KEY-----",
        "x " * 2240 + f"Bearer {SECRET}" + " y" * 100,
    ],
    ids=lambda document: str(document)[:30],
)
def test_no_credential_survives(document):
    assert SECRET[:6] not in json.dumps(redacted(document))


def test_personal_data_goes_and_what_explains_a_difference_stays():
    kept = {"order_id": "W1", "amount": 19.5, "at": 1700000000004, "max_tokens": 5, "note": "status: late"}
    personal = {
        "to": "a.b@shop.example",
        "card": 4111111111111111,
        "why": "call +44 20 7946 0958",
        "Nick": "x",
    }
    assert redacted(kept | personal, fields=["nick"]) == kept | dict.fromkeys(personal, "[redacted]") | {
        "why": "call [redacted]"
    }


def test_what_is_stored_is_bounded():
    wide = {str(number): dict.fromkeys(map(str, range(300)), 1) for number in range(300)}
    assert len(redacted_json(wide, Redaction())) < 100_000


def test_a_hidden_value_takes_no_room_from_its_neighbours():
    header = {"name": "password", "value": [[[0] * 50] * 50] * 50, "after": {"a": 1}}
    assert redacted(header) == header | {"value": HIDDEN}


def test_no_more_values_are_kept_than_the_bound():
    wide = [dict.fromkeys(map(str, range(5000)), "[1]")] * 15
    assert redacted_json(wide, Redaction()).count("[1]") < redaction.MAX_VALUES / 2


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("order 1234 4111 1111 1111 1111", "order 1234 [redacted]"),
        ("exp 2027 4111-1111-1111-1111 2028.", "exp 2027 [redacted] 2028."),
        ("0127 2027 3782 822463 10005", "0127 2027 [redacted]"),
        ("4111 1111 1111 1111 5555 5555 5555 4444", "[redacted] [redacted]"),
        ("4008 4111 1111 1111 1111!", "[redacted]!"),  # its first sixteen digits could be a card too
        ("2024 2025 2026 2027 2028", "2024 2025 2026 2027 2028"),
        ('run(password="my horse, it\'s \\"x\\"", n=1)', 'run(password="[redacted]", n=1)'),
        ("got {'secret': 'a b', 'pin': '', 'n': 1}", "got {'secret': '[redacted]', 'pin': '', 'n': 1}"),
        ('cut short: {"passphrase": "one two thr', 'cut short: {"passphrase": "[redacted]'),
        ('secret="a token=abcdef b" stays', 'secret="[redacted]" stays'),
        ("order=17&cvv=123&n=1", "order=17&cvv=[redacted]&n=1"),
        ("[4111111111111111]", '["[redacted]"]'),
        ('cut short: {"pin": 4821, "a', 'cut short: {"pin": [redacted], "a'),
        (r'got: "{\"token\": \"abcd\"}"', r'got: "{\"token\": \"[redacted]\"}"'),
    ],
)
def test_a_secret_goes_and_what_stands_beside_it_stays(text, kept):
    assert redacted(text) == kept


@pytest.mark.parametrize(
    "card", ["4222222222222", "3782 822463 10005", "5555-5555-5555-4444", "6" + "0" * 17 + "4"]
)
def test_a_card_is_known_by_its_check_digit_in_any_script(card):
    assert [redacted(card[:-1] + last) == HIDDEN for last in "0123456789"] == [
        n == int(card[-1]) for n in range(10)
    ]
    assert redacted(card.translate({ord("0") + n: 0x660 + n for n in range(10)})) == HIDDEN


def test_a_wide_object_keeps_its_first_fields_whole():
    first = {"messages": [{"content": "hi"}]}
    assert redacted(first | dict.fromkeys(map(str, range(5000)), 1)).items() >= first.items()


def test_a_failed_redaction_stores_nothing():
    assert redacted_json({"a": object()}, Redaction()) is None


@pytest.mark.parametrize(
    "secret",
    [
        "ann@example.com",
        "redis://user:hunter2@/",
        f"/v1:{'k' * 16}/",
        f"%3A{'k' * 16}%2F",
        "-----BEGIN PRIVATE KEY-----abc",
        f"Bearer {'a' * 16}",
        f"BAS\u0130C {'a' * 16}",
        "eyJaaaaaaaa.b.c",
        f"sk-{'a' * 16}",
        f"AKIA{'A' * 16}",
        "123-45-6789",
        "+49 30 1234567",
        "(415) 555-1234",
        "GB82WEST12345698765432",
    ],
)
def test_a_long_text_is_redacted_like_a_short_one(secret):
    prose = "So it was. " * 20
    assert redacted(prose + secret) == prose + redacted(secret) != prose + secret


PIECES = [
    *("4111 1111 1111 1111", "4111111111111111", "3782-822463-10005", "123-45-6789", "+49 30 1234567"),
    *("(415) 555.1234", "ann@example.com", "://u:p@", "/v1:", "%3A", "%2F", "Bearer ", "ba\u017fic ", "eyJ"),
    *(".", "sk-", "AKIA", "GB82", "WEST", "-----BEGIN PRIVATE KEY-----", "k" * 16, "K" * 16, "é" * 16),
    *("\uff11\uff12\uff13", "\u0664\u0661", "12", "3456", " ", "-", "/", "a", "”", "\ud83d"),
    *(
        "GB82 WEST 1234 5698 7654 32",
        "+1 (415) - 555 . 01 00",
        "BASIC ",
        "BAS\u0130C ",
        "bas\u0131c ",
        "\u00b2",
        "e\u0301",
        "\x1c",
        "@",
        "\0",
    ),
    *("token", "note", "=", ": ", '"', "'", "&"),
]


@pytest.mark.parametrize(("most_pieces", "prose"), [(7, []), (40, ["so it was ", "\n", " ", "r ", ". "] * 6)])
def test_sieving_and_halving_never_pass_over_a_match(most_pieces, prose):
    rng, every_pattern, changed = random.Random(1), re.compile("|".join(PATTERNS)), 0
    for _ in range(4000):
        text = "".join(rng.choices(PIECES + prose, k=rng.randint(1, most_pieces)))
        assert without_sensitive(text) == every_pattern.sub(HIDDEN, _without_cards(text)), ascii(text)
        changed += without_sensitive(text) != text
    assert changed > 1000


def test_the_sieve_knows_the_digits_of_every_script():
    for digit in filter(str.isdecimal, map(chr, range(0x20000))):
        assert without_sensitive(f"{digit * 3}-{digit * 2}-{digit * 4}") == HIDDEN, ascii(digit)


@pytest.mark.parametrize(
    "secret",
    [
        "4111 1111 1111 1111",
        "+1 (415) 555. 0100",
        "GB82 WEST 1234 5698 7654 32",
        f"bearer {'a' * 16}",
        f"BASIC {'a' * 16}",
        "-----BEGIN PRIVATE KEY-----\nab cd\nef gh",
    ],
)
def test_a_secret_in_the_middle_of_a_text_is_not_halved(secret):
    for before in range(20, 80):
        start, end = "x" * before + ", ", "-" * 3 + ", so it was" * 4
        end = end if secret[0] == "-" else end[3:]
        assert without_sensitive(start + secret + end) == start + HIDDEN + end


def test_named_values_are_found_backwards_as_they_would_be_forwards():
    rng, found = random.Random(1), 0
    for _ in range(4000):
        text = "".join(rng.choices([*PIECES[-7:], "a", " ", ":", "\\", "k" * 38], k=rng.randint(3, 12)))
        forwards = [match.regs for match in redaction._NAMED_VALUE.finditer(text)]
        assert [match.regs for match in redaction._named_values(text)] == forwards[::-1], text
        found += len(forwards)
    assert found > 200


def test_passing_over_plain_texts_changes_nothing():
    sieving = redaction.redactor_of(Redaction())
    thorough = redaction.redactor_of(Redaction(patterns=["matches nothing"]))
    rng, changed = random.Random(1), 0
    for _ in range(12_000):
        text = "".join(
            rng.choices(
                [*PIECES, "{", "[", "\n", "\\", ' {"pin": 1}', r'"{\"pin\": 1}"'], k=rng.randint(1, 5)
            )
        )
        assert sieving.document(text) == thorough.document(text), ascii(text)
        changed += sieving.document(text) != text
    assert 2000 < changed < 10_000


@pytest.mark.parametrize("fields", [{"name": "Cookie", "value": "a"}, {"value": ["a"], "name": "Cookie"}])
def test_a_value_is_hidden_by_the_name_beside_it(fields):
    assert redacted(fields) == {"name": "Cookie", "value": HIDDEN}


def test_a_users_pattern_applies_to_a_plain_word():
    assert redacted(["Zed"], patterns=["Zed"]) == [HIDDEN]


def test_lists_within_lists_are_bounded_too():
    assert len(redacted_json([[[0] * 50] * 50] * 50, Redaction())) < 20_000


def test_one_agents_rules_are_not_remembered_for_another():
    document = {"nick": "x", "cust-1": "cust-2"}
    assert redacted(document) == document
    assert redacted(document, fields=["nick"], patterns=[r"cust-\d"]) == {"nick": HIDDEN, HIDDEN: HIDDEN}
    assert redacted(document) == document
