import re

import pytest

from shadowlane.console.replay.playing import simulation_of
from shadowlane.core.config.load import load
from shadowlane.core.errors import ConfigError

GOOD = """\
listen: {gateway: "127.0.0.1:8080", admin: "127.0.0.1:8081", tools: "127.0.0.1:8082", simulator: "127.0.0.1:8083"}
storage: {data_dir: .shadowlane}
agents:
  support:
    profile: openai-chat
    identity: {user: {header: x-user-id}, thread: {header: x-thread-id}}
    baseline: v1
    versions:
      v1: {url: "http://127.0.0.1:9001", revision: 2027-01-04}
      v2: {url: "http://127.0.0.1:9002", shadow_url: "http://127.0.0.1:9003", body: {note: café, reply: no}}
    tool_servers:
      billing:
        url: "http://127.0.0.1:9100"
        tools:
          get_order: {route: "GET /orders/{order_id}", effect: read}
          refund: {route: "POST /orders/{order_id}/refund", effect: write}
    safety_rules:
      - {name: big-refund, tool: refund, when: "args.amount > 500", severity: critical}
metrics:
  resolved: {type: proportion, per: thread, better: higher}
experiments:
  new-prompt:
    agent: support
    exposure: 1.0
    arms: {control: {version: v1, weight: 1}, candidate: {version: v2, weight: 1}}
    primary: resolved
    guardrails: [{metric: error_rate, margin: 0.01}]
    plan: {method: sequential, baseline: 0.7, mde: 0.03, window: 24h}
shadows:
  v2-shadow:
    agent: support
    version: v2
    probe: {path: /v1/chat/completions, body: {messages: []}}
"""


@pytest.fixture
def loaded(tmp_path):
    def loaded(content):
        (tmp_path / "shadowlane.yaml").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return load(tmp_path / "shadowlane.yaml")

    return loaded


def test_values_that_yaml_could_misread_stay_text(loaded):
    versions = loaded(GOOD).config.agents["support"].versions
    assert (versions["v1"].revision, versions["v2"].body) == ("2027-01-04", {"note": "café", "reply": "no"})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_is_the_same_config(loaded, encoding):
    saved, clean = loaded(GOOD.replace("\n", "\r\n").encode(encoding)), loaded(GOOD)
    assert (saved.config, saved.digest) == (clean.config, clean.digest)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (
            "exposure",
            "exposre",
            ":24: experiments.new-prompt.exposre: there is no key `exposre`; did you mean `exposure`?",
        ),
        (
            "exposure: 1.0",
            "exposure: 50",
            ":24: experiments.new-prompt.exposure: must be less than or equal to 1",
        ),
        ("baseline: v1", "baseline: v3", ":7: agents.support.baseline: there is no version `v3`"),
        ("    baseline: v1\n", "", ":4: agents.support.baseline: is required; add it"),
        (
            "revision:",
            "revison:",
            ":9: agents.support.versions.v1.revison: there is no key `revison`; did you",
        ),
        ("{header: x-user-id}, thread", "{heder: x-user-id}, thread", "there is no key `heder`; did you"),
        ("    baseline: v1", "    match: all\n    baseline: v1", "support.match: must hold keys and values"),
        ("revision:", "3:", "versions.v1[3]: a key must be text"),
        ("window: 24h", "window: 24", "plan.window: write a number and a unit"),
        ("openai-chat", "openai", ":5: agents.support.profile: there is no such profile; use one of"),
        (
            "127.0.0.1:9003",
            "localhost:9001/",
            ":10: agents.support.versions.v2.shadow_url: is the live URL of support/v1",
        ),
        ("127.0.0.1:9001", "127.0.0.1:8080", ":9: agents.support.versions.v1.url: is the gateway itself"),
        (
            "tool: refund",
            "tool: refnud",
            "safety_rules[0].tool: there is no declared tool `refnud`; did you mean `refund`?",
        ),
        ("> 500", ">", ":18: agents.support.safety_rules[0].when: "),
        ("127.0.0.1:8082", "0.0.0.0:8082", ":9: agents.support.versions.v1: needs a tool_key"),
        ("127.0.0.1:8081", "127.0.0.1:8080", ":1: listen.admin: `gateway` listens there too"),
        ("    probe:", "    # probe:", ":30: shadows.v2-shadow.probe: is required"),
        ("      v2: {", "      v1: {", ":10: is not valid YAML: found duplicate key"),
        (
            "    agent: support\n    version",
            "\tagent: support\n    version",
            "found a tab; indent with spaces",
        ),
        ("data_dir: .shadowlane", "redis: 'redis://cache'", ":2: storage: set both `database` and `redis`"),
        ("data_dir: .shadowlane", "database: {env: NOT_SET}", "the environment variable NOT_SET is not set"),
        ("data_dir: .shadowlane", "database: 'postgresql://u:hunter2/@db'", "percent-encoding the password"),
        (
            "metrics:",
            "tokens: {ci: {secret: hunter2, scopes: read}}\nmetrics:",
            "tokens.ci.secret: use at least 16",
        ),
    ],
)
def test_a_fault_is_named_with_its_file_line_key_and_fix(loaded, before, after, expected):
    assert before in GOOD
    with pytest.raises(ConfigError) as raised:
        loaded(GOOD.replace(before, after))
    message = str(raised.value)
    assert (expected in message, "shadowlane.yaml:" in message, "hunter2" in message) == (
        True,
        True,
        False,
    ), message


def test_faults_are_listed_in_the_order_of_their_lines(loaded):
    faulty = GOOD.replace("openai-chat", "none").replace("baseline: v1", "baseline: '!'")
    with pytest.raises(ConfigError) as raised:
        loaded(faulty.replace("2027-01-04", "[]").replace("exposure: 1.0", "exposure: 50"))
    assert re.findall(r"yaml:(\d+):", str(raised.value)) == ["5", "7", "9", "24"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "holds no keys"),
        (GOOD.encode("cp1252"), "saved as UTF-8"),
        (b"#" * (4 * 2**20 + 1), "limit of 4 MB"),
    ],
    ids=["empty", "cp1252", "huge"],
)
def test_a_file_that_is_no_config_is_refused(loaded, content, expected):
    with pytest.raises(ConfigError, match=expected):
        loaded(content)


def test_the_digest_that_trials_store_stays_the_same_for_the_same_tools(loaded):
    """Otherwise an upgrade would keep a replay from being resumed."""
    assert simulation_of(loaded(GOOD).config.agents["support"]) == "41c56129ec22"
