"""What the monitor tells the serving process, which must not load the numeric libraries to read it."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal["ship", "wait", "harm", "futile", "no_difference", "underpowered", "withheld"]


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: Verdict
    sentence: str
    harmed_arms: tuple[str, ...]
    enrolment_closed: bool
    split_alarm: bool
    complete: bool  # it has ended, and every look that fell due before then is taken


class StillReading(Exception):
    """A long reading has made a step, and lets other work have a turn. Ask again to go on."""
