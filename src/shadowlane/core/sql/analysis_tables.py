"""What analysis adds to the tables."""

from sqlalchemy import Column, ColumnElement, Double, Index, Table, Text

from shadowlane.core.sql.tables import columns, exposures, metadata, outcomes

__all__ = ["decisions", "outcomes"]

# Sizes, looks and alarms. Rows are only ever added, and the key lets each be added once.
decisions = Table(
    "decisions", metadata, *columns(Text, "experiment* kind* key* document"), *columns(Double, "at")
)

# A sampled score names its scorer and its chance of being sampled, and has no value if scoring failed.
outcomes.append_column(Column("value", Double), replace_existing=True)
outcomes.append_column(Column("probability", Double))
outcomes.append_column(Column("scorer", Text))

Index("exposures_by_time", exposures.c.experiment, exposures.c.at)


def is_outcome_of(agent: str) -> ColumnElement[bool]:
    """Joining the text keeps SQLite off the index of ids, through which it would walk all of the agent's."""
    return outcomes.c.agent.concat("") == agent
