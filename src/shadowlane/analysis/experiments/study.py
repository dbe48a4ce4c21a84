"""An experiment as the analysis sees it: its arms, and what is asked of each metric."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from shadowlane.analysis.experiments.evidence import Bools, Floats
from shadowlane.core.config.experiments import BUILT_IN_METRICS, BUILT_IN_PERCENTILES, Metric, Plan, is_rate
from shadowlane.core.control import ExperimentRun

Role = Literal["primary", "guardrail", "watched", "exploratory"]

_SOMETIMES_UNKNOWN = ("cost", "tokens")


@dataclass(frozen=True, slots=True)
class Measure:
    """A declared or built-in metric."""

    name: str
    role: Role
    sign: int  # 1 where higher is better, otherwise -1
    is_rate: bool
    missing: Literal["unknown", "zero", "ignore"] | None  # None where no value can be missing
    margin: float | None  # shipping needs proof that it is no worse than this; None where it has no say
    declared: Metric | None

    @property
    def counts_bad_events(self) -> bool:
        """Whether a unit is simply affected or not, so that harm has an exact test."""
        if self.declared is None:
            return self.is_rate
        return self.sign < 0 and self.missing == "zero" and self.declared.type in ("proportion", "count")

    @property
    def percentile(self) -> float | None:
        return BUILT_IN_PERCENTILES[self.name][1] if self.name in BUILT_IN_PERCENTILES else None

    @property
    def unit(self) -> Literal["share", "ms", "number"]:
        timing = self.declared is None and self.name.startswith(("latency", "first_byte"))
        return "share" if self.is_rate else "ms" if timing else "number"


@dataclass(frozen=True)
class Study:
    run: ExperimentRun

    @property
    def plan(self) -> Plan:
        return self.run.spec.plan

    @cached_property
    def arms(self) -> tuple[str, ...]:
        return tuple(self.run.spec.arms)

    @cached_property
    def weights(self) -> tuple[float, ...]:
        return tuple(arm.weight for arm in self.run.spec.arms.values())

    @property
    def candidates(self) -> tuple[str, ...]:
        return self.arms[1:]

    @cached_property
    def measures(self) -> dict[str, Measure]:
        """All that a readout shows, the most important first."""
        names = [name for _, name in self.run.spec.named_metrics()]
        return {name: self._measure(name) for name in (*names, *BUILT_IN_METRICS)}

    @property
    def primary(self) -> Measure:
        return self.measures[self.run.spec.primary]

    @cached_property
    def tested(self) -> tuple[Measure, ...]:
        """Those that shipping depends on, the primary metric first."""
        return tuple(measure for measure in self.measures.values() if measure.margin is not None)

    @cached_property
    def watched(self) -> tuple[Measure, ...]:
        """Those that can stop the experiment for harm."""
        return tuple(measure for measure in self.measures.values() if measure.role != "exploratory")

    @property
    def takes_outcomes(self) -> bool:
        return any(metric.per for metric in self.run.metrics.values())

    @property
    def uses_history(self) -> bool:
        return self.run.spec.unit == "user" and self.plan.history > 0

    @property
    def maturing_time(self) -> float:
        return self.plan.window + self.plan.outcome_delay

    @property
    def enrolment_ends(self) -> float:
        return self.run.started_at + (self.plan.enrolment_time or math.inf)

    @property
    def ended_at(self) -> float:
        return math.inf if self.run.ended_at is None else self.run.ended_at

    def counts_for_looks(self, exposed_at: Floats, thread_started_at: Floats, ended_at: Floats) -> Bools:
        """Of turns: the thread began in its unit's window, and the turn ended before the unit matured."""
        in_window = thread_started_at <= exposed_at + self.plan.window
        return in_window & self.in_time(exposed_at, ended_at)

    def in_time(self, exposed_at: Floats, at: Floats) -> Bools:
        return at <= exposed_at + self.maturing_time

    def capped(self, metric: str, values: Floats) -> Floats:
        cap = self.run.spec.caps.get(metric)
        return values if cap is None else np.minimum(values, cap, dtype=float)

    def alpha(self, measure: Measure) -> float:
        """One-sided, for one candidate."""
        total = self.plan.alpha if measure.role == "primary" else self.plan.guardrail_alpha
        return total / len(self.candidates)

    def units_for(self, in_smallest_arm: int) -> int:
        return math.ceil(in_smallest_arm * sum(self.weights) / min(self.weights))

    def _measure(self, name: str) -> Measure:
        spec, declared = self.run.spec, self.run.metrics.get(name)
        margins = {guardrail.metric: guardrail.margin for guardrail in spec.guardrails}
        role: Role = "guardrail" if name in margins else "watched" if name in spec.watch else "exploratory"
        if name == spec.primary:
            role, margins[name] = "primary", spec.plan.mde if spec.plan.goal == "non_inferior" else 0.0
        missing = declared.missing if declared else None
        if (declared and declared.parts) or name in _SOMETIMES_UNKNOWN:
            missing = "ignore"
        sign = 1 if declared and declared.better == "higher" else -1
        rate = is_rate(name, self.run.metrics)
        return Measure(name, role, sign, rate, missing, margins.get(name), declared)
