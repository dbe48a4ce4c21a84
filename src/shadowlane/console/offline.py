"""The commands that need no server. Each imports its work when it runs, so other commands start quickly."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from shadowlane.analysis.offline import BadInput, options

app = typer.Typer()

File = Annotated[Path, Argument(help="A CSV, JSON, JSON Lines or Parquet file.", metavar="FILE")]
Alpha = Annotated[float, Option(help="The two-sided error rate.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of Markdown.")]
DecimalMark = Annotated[
    Literal["point", "comma"] | None, Option(help="The decimal mark, where 1,234 or 1.234 could be either.")
]


@app.command()
def plan(
    baseline: Annotated[float | None, Option(help="The control's rate, such as 0.7.")] = None,
    sd: Annotated[float | None, Option(help="For a mean: its standard deviation between units.")] = None,
    mde: Annotated[
        float, Option(help="The absolute change to detect; negative for a rate that should fall.")
    ] = 0,
    margin: Annotated[float, Option(help="Show only that the metric is not worse by this much.")] = 0,
    coverage: Annotated[float, Option(help="The share of units that have a value.")] = 1,
    guardrail: Annotated[
        list[str] | None,
        Option(
            help="A rate of bad events, its margin, and the share with a value if not all: errors=0.02:0.01."
        ),
    ] = None,
    mean_guardrail: Annotated[
        list[str] | None,
        Option(help="The same for a mean, with its standard deviation: rating=1.2:0.3:0.15."),
    ] = None,
    weights: Annotated[str, Option(help="The arms' weights, the control first.")] = "1,1",
    alpha: Alpha = 0.05,
    power: Annotated[float, Option(help="The chance of a win if the effect is as planned.")] = 0.8,
    looks: Annotated[int, Option(help="Equally spaced looks; 1 is a fixed test.")] = 5,
    spending: Annotated[
        Literal["quadratic", "obrien-fleming", "pocock"], Option(help="How alpha is spread over the looks.")
    ] = "quadratic",
    units_per_day: Annotated[float | None, Option(help="New units that enter each day, in all arms.")] = None,
    as_json: AsJson = False,
) -> None:
    """Work out the units, days and boundaries that an experiment needs."""
    with _working():
        options.check(
            alpha=alpha,
            power=power,
            looks=looks,
            sd=sd,
            mde=mde,
            margin=margin,
            coverage=coverage,
            units_per_day=units_per_day,
        )
        from shadowlane.analysis.offline import plan as planning
        from shadowlane.analysis.offline.plan_report import render

        report = planning.plan(
            planning.primary_target(baseline, sd, mde, margin, coverage),
            guardrails=options.guardrails(guardrail or [], mean_guardrail or []),
            weights=options.weights(weights),
            alpha=alpha,
            power=power,
            looks=looks,
            spending=spending,
            units_per_day=units_per_day,
        )
    _print(report, render, as_json)


@app.command()
def analyze(
    file: File,
    unit: Annotated[str, Option(help="The column of what was randomised, such as a user id.")],
    arm: Annotated[str, Option(help="The column that names each row's arm.")],
    control: Annotated[str, Option(help="The name of the control arm.")],
    metric: Annotated[list[str], Option(help="A column to compare; repeat it for several.")],
    covariate: Annotated[
        list[str] | None, Option(help="A column from before exposure: one for all metrics, or one for each.")
    ] = None,
    weights: Annotated[str | None, Option(help="The planned split, if not equal: control=90,new=10.")] = None,
    alpha: Alpha = 0.05,
    decimal: DecimalMark = None,
    as_json: AsJson = False,
) -> None:
    """Analyse a finished experiment from a file with a row per observation."""
    with _working():
        options.check(alpha=alpha)
        from shadowlane.analysis.offline.analyze import analyze as analyze_file
        from shadowlane.analysis.offline.analyze_report import render

        report = analyze_file(
            file,
            unit=unit,
            arm=arm,
            control=control,
            metrics=metric,
            covariates=covariate or (),
            weights=None if weights is None else options.named_weights(weights),
            alpha=alpha,
            decimal=decimal,
        )
    _print(report, render, as_json)


@app.command()
def compare(
    file: File,
    base: Annotated[str, Option(help="The column of the current version's scores.")],
    cand: Annotated[str, Option(help="The column of the candidate's scores.")],
    cluster: Annotated[
        str | None, Option(help="The column that groups related cases, such as a thread.")
    ] = None,
    case: Annotated[
        str | None, Option(help="The column of case ids; rows that share one are its trials.")
    ] = None,
    mde_target: Annotated[
        float, Option(help="The smallest change that the suite must be able to detect.")
    ] = 0.03,
    priority: Annotated[
        str | None, Option(help="The column that marks P0 cases, if not named priority.")
    ] = None,
    p0: Annotated[str, Option(help="The label of cases that must not newly fail.")] = "P0",
    pass_at: Annotated[float | None, Option(help="The score that passes, if scores are not 0 or 1.")] = None,
    lower_is_better: Annotated[
        bool, Option("--lower-is-better", help="For cost, latency or errors.")
    ] = False,
    alpha: Alpha = 0.05,
    decimal: DecimalMark = None,
    as_json: AsJson = False,
) -> None:
    """Compare two versions on the same cases. Exits 1 on a regression, and 2 on bad input."""
    with _working():
        options.check(alpha=alpha, mde_target=mde_target, pass_at=pass_at)
        from shadowlane.analysis.offline.cases import Layout
        from shadowlane.analysis.offline.compare import compare as compare_file
        from shadowlane.analysis.offline.compare_report import render

        layout = Layout(base, cand, cluster, case, priority, p0, pass_at, lower_is_better, decimal)
        report = compare_file(file, layout, mde_target=mde_target, alpha=alpha)
    _print(report, render, as_json)
    if report.verdict == "regressed":
        raise typer.Exit(1)


@contextmanager
def _working() -> Iterator[None]:
    """Enter it before the numeric libraries are imported. Bad input exits 2."""
    os.environ.setdefault(
        "OPENBLAS_NUM_THREADS", "1"
    )  # its idle threads spin on the cores that read the file
    try:
        yield
    except BadInput as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None


def _print(report: Any, render: Callable[[Any], str], as_json: bool) -> None:
    typer.echo(json.dumps(asdict(report), indent=2, allow_nan=False) if as_json else render(report))
