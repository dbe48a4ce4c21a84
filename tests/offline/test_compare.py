import numpy as np
import pytest
import statsmodels.api as sm

SIDES = ("--base", "old", "--cand", "new")


def suite(same=0, worse=0, better=0):
    return {"old": [1] * (same + worse) + [0] * better, "new": [1] * same + [0] * worse + [1] * better}


def with_p0(old, new):
    """A suite that does not change, and one P0 case with these trials."""
    return {
        "case": [*map(str, range(500)), *["refund"] * len(old)],
        "Priority": ["P1"] * 500 + ["p0"] * len(old),
        "old": [1] * 500 + old,
        "new": [1] * 500 + new,
    }


@pytest.mark.parametrize(
    ("columns", "options", "verdict", "status"),
    [
        (suite(100, 2, 20), [], "improved", 0),
        (suite(100, 20, 2), [], "regressed", 1),
        (suite(100, 20, 2), ["--lower-is-better"], "improved", 0),
        (suite(0, 30, 0), [], "regressed", 1),
        (suite(100, 8, 6), [], "underpowered", 0),
        (suite(100, 8, 6), ["--mde-target", 0.1], "no_difference", 0),
        (suite(20), [], "underpowered", 0),
        (suite(500), [], "no_difference", 0),
    ],
)
def test_only_a_regression_fails_the_gate(commands, save, columns, options, verdict, status):
    arguments = ("compare", save(columns), *SIDES, *options)
    assert commands.json(*arguments, status=status)["verdict"] == verdict
    assert commands.run(*arguments).stdout.lower().startswith("**" + verdict.replace("_", " "))


def test_the_standard_error_is_clustered_as_statsmodels_does(commands, save, random):
    thread = np.repeat(np.arange(80), random.geometric(0.3, 80))
    old = random.normal(size=thread.size)
    new = old + 0.5 + random.normal(size=80)[thread] + random.normal(size=thread.size)
    fit = sm.OLS(new - old, np.ones(thread.size)).fit(
        cov_type="cluster", cov_kwds={"groups": thread}, use_t=True
    )
    report = commands.json(
        "compare", save({"thread": thread, "old": old, "new": new}), *SIDES, "--cluster", "thread"
    )
    assert (report["diff"], report["se"]) == pytest.approx((fit.params[0], fit.bse[0]))
    assert report["ci"] == pytest.approx(list(fit.conf_int()[0]))
    assert report["mde"] == pytest.approx(2.802 * report["se"], rel=1e-3)
    assert report["bootstrap_ci"] == pytest.approx(report["ci"], abs=report["se"] / 2)


def test_a_cases_trials_are_averaged_first(commands, save):
    rows = "case,old,new\n007,1,1\n007,0,1\n007,1,1\n007,0,1\n7,1,\n7,1,\n7,,0\n7,,1\n"
    report = commands.json("compare", save(rows), *SIDES, "--case", "case")
    assert (report["cases"], report["diff"]) == (2, 0)
    assert report["base"]["pass_hat_k"] == pytest.approx({"1": 0.75, "2": (1 / 6 + 1) / 2})


def test_a_tiny_suite_claims_no_change_that_a_pass_rate_cannot_make(commands, save):
    shown = commands.run("compare", save(suite(2, 1, 1)), *SIDES).stdout
    assert (
        "4 clusters are too few to reliably detect any change" in shown and "Detectable change: none" in shown
    )


def test_the_size_that_an_underpowered_suite_is_told_to_reach_is_enough(commands, save):
    summary = commands.json("compare", save(suite(20)), *SIDES)["summary"]
    needed = int(summary.removesuffix(".").rpartition(" ")[2])
    assert commands.json("compare", save(suite(needed)), *SIDES)["verdict"] == "no_difference"


@pytest.mark.parametrize(
    ("old", "new", "fails"),
    [
        ([1], [0], True),
        ([1], [None], True),
        ([1, 1, 1], [1, 0, 1], True),
        ([1, 0, 1], [0, 0, 0], True),
        ([1, 0, 1], [0, 0, 1], False),
        ([0], [0], False),
        ([1], [1], False),
    ],
)
def test_a_p0_case_that_newly_fails_closes_the_gate_alone(commands, save, old, new, fails):
    arguments = ("compare", save(with_p0(old, new)), *SIDES, "--case", "case")
    report = commands.json(*arguments, status=int(fails))
    assert [failure["case"] for failure in report["p0"]["failures"]] == ["refund"] * fails
    assert ("| refund" in commands.run(*arguments).stdout) == fails


def test_graded_p0_cases_need_a_pass_mark(commands, save):
    path = save(with_p0([1], [1]) | {"old": [1.0] * 500 + [0.9], "new": [1.0] * 500 + [0.6]})
    assert "--pass-at" in commands.refusal("compare", path, *SIDES)
    report = commands.json("compare", path, *SIDES, "--pass-at", 0.8, status=1)
    assert report["p0"]["failures"][0]["case"] == "row 502"


def test_a_candidate_cannot_win_by_leaving_cases_unscored(commands, save):
    columns = suite(100, 0, 20)
    columns["new"][:40] = [None] * 40
    report = commands.json("compare", save(columns), *SIDES)
    assert (report["verdict"], report["unpaired_cases"], report["cases"]) == ("underpowered", 40, 80)
    assert report["bounds"] == pytest.approx([-20 / 120, 20 / 120])


def test_changed_cases_get_mcnemars_test(commands, save):
    changes = commands.json("compare", save(suite(30, 6, 8)), *SIDES)["changes"]
    assert changes == pytest.approx(
        {"worse": 6, "better": 8, "mcnemar_p_value": 0.790527, "clustered_p_value": 0.790527}
    )


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("t,old,new\na,1,0\na,1,1", ["--cluster", "t"], "at least two clusters"),
        ("t,old,new\na,1,\na,,1", [], "no case has both scores"),
        ("t,old,new\na,,\nb,,", ["--cluster", "t"], "no row has a score"),
        ("t,old,new\nP1,1,0\nP2,1,1", ["--priority", "t"], "no case has 'P0'"),
        ("old,new\n1e300,0\n-1e300,1", [], "too large"),
        ("old,new\n1,0\n1,1", ["--cand", "OLD"], "the same column"),
        ("old,new\n1,0\n1,1", ["--mde-target", "nan"], "--mde-target must be"),
    ],
)
def test_bad_input_exits_2_with_its_cause(commands, save, content, options, cause):
    assert cause in commands.refusal("compare", save(content), *SIDES, *options)


def test_a_path_that_is_no_file_exits_2(commands, tmp_path):
    assert "No such file" in commands.refusal("compare", tmp_path / "absent.parquet", *SIDES)
    assert "Is a directory" in commands.refusal("compare", tmp_path, *SIDES)


@pytest.mark.parametrize(("label", "marked"), [("p0", 1), ("P0 - critical", 1), ("P0: money", 1), ("P01", 0)])
def test_a_p0_label_may_carry_a_description(commands, save, label, marked):
    path = save({"old": [1] * 40, "new": [0] + [1] * 39, "priority": [label] + ["P1"] * 39})
    result = commands.run("compare", path, "--base", "old", "--cand", "new")
    assert (result.exit_code, "No case is marked P0" in result.stdout) == (marked, not marked)
