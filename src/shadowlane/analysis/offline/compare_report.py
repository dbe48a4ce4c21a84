from collections.abc import Iterator

from shadowlane.analysis.offline import markdown as md
from shadowlane.analysis.offline.compare import Comparison


def render(comparison: Comparison, *, with_p0: bool = True) -> str:
    precision = comparison.se or comparison.mde
    sides = {"base": comparison.base, "candidate": comparison.cand}
    ks = [k for k in comparison.base.pass_hat_k if k in comparison.cand.pass_hat_k]
    rows = [
        [name, md.number(side.mean, precision), md.interval(side.ci, precision, signed=False)]
        + [f"{side.pass_hat_k[k]:.3f}" for k in ks]
        for name, side in sides.items()
    ]
    difference = md.number(comparison.diff, precision, signed=True)
    rows.append(["difference", difference, md.interval(comparison.ci, precision)] + [""] * len(ks))
    return md.document(
        md.headline(comparison.summary),
        md.table(["", "mean", f"{md.level(comparison.alpha)} interval", *(f"pass^{k}" for k in ks)], rows),
        md.bullets([*_notes(comparison, precision), *([_p0_note(comparison)] if with_p0 else [])]),
        _p0_table(comparison),
    )


def _notes(comparison: Comparison, precision: float) -> Iterator[str]:
    detectable = "none" if comparison.detects_nothing else md.number(comparison.mde, precision)
    yield (
        f"Paired cases: {comparison.cases:,}, in {comparison.clusters:,} clusters. Detectable change: "
        f"{detectable}, against a target of {comparison.mde_target:g}."
    )
    if comparison.unpaired_cases:
        yield (
            f"Cases left out for lack of a score: {comparison.unpaired_cases:,} "
            f"({comparison.base.unscored_cases:,} in the base, {comparison.cand.unscored_cases:,} in the "
            f"candidate). With them the difference could be {md.interval(comparison.bounds, precision)}."
        )
    if comparison.bootstrap_ci:
        yield f"Cluster bootstrap: {md.interval(comparison.bootstrap_ci, precision)}."
    if changes := comparison.changes:
        yield (
            f"Cases that got worse: {changes.worse:,}; better: {changes.better:,}. Exact McNemar p "
            f"{md.p_value(changes.mcnemar_p_value)}; by cluster, p {md.p_value(changes.clustered_p_value)}."
        )


def _p0_note(comparison: Comparison) -> str:
    p0 = comparison.p0
    return (
        f"P0 cases: {p0.cases:,}; newly failing: {p0.newly_failing:,}."
        if p0.cases
        else "No case is marked P0."
    )


def _p0_table(comparison: Comparison) -> str:
    rows = [
        [
            failure.case,
            f"{failure.base_passes} of {failure.base_trials}",
            f"{failure.cand_passes} of {failure.cand_trials}" if failure.cand_trials else "no score",
        ]
        for failure in comparison.p0.failures
    ]
    return md.table(["newly failing P0 case", "base passed", "candidate passed"], rows) if rows else ""
