"""The readout's numbers, from pairs stored directly."""

import json
import random
import re

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from rich.console import Console
from sqlalchemy import delete, func, select, update
from statsmodels.stats.proportion import proportion_confint

from shadowlane.analysis.shadows import measuring, service
from shadowlane.console.reports import shadow, terminal
from shadowlane.core.control import AgentState, Control, ShadowRun
from shadowlane.core.records import Pair
from shadowlane.core.sql import erasing, tables
from shadowlane.core.sql.batches import store_records
from shadowlane.core.sql.database import writing

EXTRA, AMOUNT = ["extra", "billing", "mail", []], ["different", "billing", "refund", ["amount"]]
RUNNING = {"agent": "support", "fingerprint": "", "wiring": "", "state": "running", "started_at": 0}


class Shadows:
    """`try` runs v2 and `floor` runs the baseline, v1."""

    def __init__(self, engine):
        self.engine, self.turns = engine, 0
        self.waiting = []

    def add(self, user, thread=None, *kinds, shadow="try", live="v1", status="compared", **rest):
        self.turns += 1
        counts = {name: sum(kind[0] == name for kind in kinds) for name in ("extra", "missing", "different")}
        keys = ("kind", "server", "tool", "fields")
        described = [dict(zip(keys, kind, strict=True), live=None, shadow={"in": thread}) for kind in kinds]
        texts = {"kinds": json.dumps(kinds), "differences": json.dumps(described)} if kinds else {}
        pair = Pair(
            shadow, f"n{self.turns}", 1, 1, thread, user, live, "trace", status, **counts, **texts, **rest
        )
        self.waiting.append(pair)

    def read(self, name="try", baselines=("v1",), against=None):
        with writing(self.engine) as connection:
            store_records(connection, self.waiting)
        self.waiting = []
        runs = {"try": ShadowRun(version="v2", **RUNNING), "floor": ShadowRun(version="v1", **RUNNING)}
        control = Control(agents={"support": AgentState(baselines=baselines)}, shadows=runs)
        return service.readout(self.engine, name, control, 2, against)


@pytest.fixture
def shadows(engine):
    return Shadows(engine)


def test_independent_turns_get_wilsons_interval(shadows):
    for number in range(200):
        shadows.add(None, None, *[EXTRA] * 2 * (number < 9), same=1)
    found = shadows.read()
    assert found["effects"] == {"same": 200, "extra": 18, "missing": 0, "different": 0}
    assert found["rates"]["extra"]["ci"] == pytest.approx(proportion_confint(9, 200, method="wilson"))
    assert found["rates"]["missing"]["ci"] == pytest.approx(proportion_confint(0, 200, method="wilson"))
    assert "in 9 of 200 compared turns (4.50%, 95% interval 2.39% to 8.33%): 18 extra." in found["sentence"]


def test_one_users_many_turns_are_not_many_pieces_of_evidence(shadows):
    for user in range(20):
        for thread in range(10):
            shadows.add(f"u{user}", f"t{user}-{thread}", *[EXTRA] * (user < 2))
    found = shadows.read()
    assert (found["clusters"], found["threads"]) == (20, 200)
    assert found["rates"]["any"]["ci"] == pytest.approx(proportion_confint(2, 20, method="wilson"))


def test_paired_changes_equal_a_regression_with_clustered_errors(shadows):
    chance, rows = random.Random(3), []
    for user in range(60):
        lean = chance.gauss(20, 30)
        for _ in range(chance.randint(1, 8)):
            live = chance.uniform(100, 5000)
            rows.append((user, change := lean + chance.gauss(0, 5)))
            shadows.add(f"u{user}", live_latency_ms=live, latency_ms=live + change)
    shadows.add(
        "u0", live_latency_ms=1, latency_ms=1e6, status="run_error", reason="timeout", failure="timeout"
    )
    users, changes = np.array(rows).T
    fit = sm.OLS(changes, np.ones(len(rows))).fit(
        cov_type="cluster", cov_kwds={"groups": users.astype(int)}, use_t=True
    )
    latency = shadows.read()["metrics"][-1]
    assert latency["diff"] == pytest.approx(changes.mean())
    assert latency["ci"] == pytest.approx(tuple(fit.conf_int()[0]))


def test_the_interval_covers_the_truth_when_users_differ():
    chance, covered = np.random.default_rng(5), 0
    for _ in range(300):
        users = np.repeat(np.arange(150), chance.geometric(0.2, 150))
        extra = chance.random(len(users)) < chance.beta(0.3, 2.7, 150)[users]
        pairs = pl.DataFrame({"cluster": users, "extra": extra.astype(int), "missing": 0, "different": 0})
        low, high = measuring.shares(measuring.differing(pairs))["any"].ci
        covered += low <= 0.1 <= high
    assert 0.91 <= covered / 300 <= 0.99


@pytest.mark.parametrize(
    ("differing", "said"), [(12, "not clearly different from the 5%"), (40, "more than the 5%")]
)
def test_differences_are_set_beside_the_noise_floor(shadows, differing, said):
    for number in range(200):
        shadows.add(f"u{number}", None, *[AMOUNT] * (number < differing))
        shadows.add(f"u{number}", None, *[AMOUNT] * (number < 10), shadow="floor")
        shadows.add(f"u{number}", None, AMOUNT, shadow="floor", live="v0")
    found = shadows.read()
    assert said in found["sentence"] and found["differences"][0]["floor_share"] == 0.05
    assert found["noise_floor"]["excess"] == pytest.approx((differing - 10) / 200)
    own = shadows.read("floor", against="v1")
    assert own["sentence"].endswith("This is the noise floor.") and own["noise_floor"] is None
    summary = {
        "agent": "support",
        "version": "v2",
        "state": "running",
        "reason": "",
        "barred": None,
        "unreached": [],
    }
    console = Console(width=200, record=True)
    console.print(terminal.render(shadow.report(found | summary)))
    assert re.search(rf"Above the noise floor: \+{(differing - 10) // 2}.0 pt", console.export_text())


def test_differences_are_ranked_with_their_latest_threads(shadows):
    for thread in "abcdd":
        shadows.add("u", thread, AMOUNT)
    shadows.add("u", "e", EXTRA, EXTRA, AMOUNT)
    shadows.add("u", "f", EXTRA, status="diverged")
    first, second = shadows.read()["differences"]
    assert (first["fields"], first["effects"], first["turns"], first["threads"]) == (["amount"], 6, 6, 5)
    assert [(one["thread"], one["shadow"]) for one in first["examples"]] == [(t, {"in": t}) for t in "edc"]
    assert (second["tool"], second["effects"], second["turns"], second["share"]) == ("mail", 2, 1, 1 / 6)
    for number in range(60):
        shadows.add("u", "g", ["extra", "billing", f"POST /x/{number}", []])
    found = shadows.read()
    assert (len(found["differences"]), found["unlisted_effects"]) == (50, 12)


def test_pairs_that_could_not_be_compared_bound_the_share(shadows):
    for number in range(8):
        shadows.add(f"u{number}", None, *[EXTRA] * (number < 2), replayed=2, simulated=int(number < 2))
    shadows.add("a", None, EXTRA, status="inconclusive", reason="tape_miss", missed=1, failure="server_error")
    shadows.add("b", status="run_error", reason="timeout", failure="timeout")
    shadows.add("c", status="diverged")
    shadows.add("d", status="skipped", reason="budget")
    found = shadows.read()
    assert found["bounds"] == pytest.approx((0.2, 0.4)) and found["rates"]["any"]["share"] == 0.25
    assert (found["sampled"], found["pairs"], found["compared"], found["diverged"]) == (12, 11, 8, 1)
    assert found["metrics"][0]["shadow_mean"] == pytest.approx(1 / 9), (
        "the tape miss is not the candidate's error"
    )
    assert found["fidelity"]["exact_pairs"] == 6 and found["fidelity"]["calls"]["missed"] == 1
    assert "1 more extra or different write" in " ".join(found["notes"])


def test_pairs_with_different_live_versions_never_mix(shadows):
    shadows.add("u", None, EXTRA)
    for _ in range(3):
        shadows.add("u", live="v2")
    found = shadows.read(baselines=("v1", "v2"))
    assert (found["against"], found["pairs"], found["other_baselines"]) == ("v1", 1, {"v2": 3})
    assert shadows.read(baselines=("v1", "v2"), against="v2")["pairs"] == 3


def test_reading_piece_by_piece_equals_reading_all_at_once(shadows):
    chance, pairs = random.Random(7), tables.pairs

    def agrees():
        piecewise = shadows.read()
        service._kept.clear()
        return piecewise == shadows.read()

    for _ in range(4):
        for _ in range(30):
            shadows.add(
                f"u{chance.randrange(9)}",
                f"t{chance.randrange(20)}",
                *chance.sample([EXTRA, AMOUNT], chance.randrange(3)),
            )
        assert agrees()
    with writing(shadows.engine) as connection:
        connection.execute(delete(pairs).where(pairs.c.user == "u1"))
    assert agrees()
    # SQLite gives the number of a deleted last row to the next one.
    with writing(shadows.engine) as connection:
        connection.execute(
            delete(pairs).where(pairs.c.seq == select(func.max(pairs.c.seq)).scalar_subquery())
        )
    shadows.add("u0", status="skipped", reason="budget")
    assert agrees()
    with writing(shadows.engine) as connection:
        connection.execute(update(pairs).values(differences=None))
    assert shadows.read()["differences"][0]["examples"][0]["shadow"] is None


def test_pairs_that_were_read_before_an_erasure_leave_the_memory(shadows):
    control = Control(shadows={"try": ShadowRun(version="v2", **RUNNING)})
    for user in ("u1", "u2", "u3"):
        shadows.add(user, f"thread of {user}")
    shadows.read()
    for user in ("u1", "u2"):
        erasing.erase(shadows.engine, erasing.find(shadows.engine, control, "support", [user], []))
        shadows.read()
    assert sorted(name for _, name, _ in service._kept) == ["floor", "try"]
