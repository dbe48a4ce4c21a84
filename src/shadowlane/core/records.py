"""The rows that serving produces. Each has a table with the same columns in `sql/tables.py`.

Times are seconds since the epoch. None means unknown, never zero.
"""

from typing import Literal

from msgspec import Struct

Routing = Literal["experiment", "baseline", "no_id", "qa", "moved", "ended", "degraded"]
Failure = Literal[
    "unreachable",  # no connection, so the agent never saw the turn
    "timeout",
    "broken",  # the connection died, or the answer was not HTTP
    "server_error",  # 5xx
    "client_error",  # 4xx
    "reported_error",  # an error inside a 2xx answer
    "incomplete",  # a stream that closed without its terminal event
    "abandoned",  # the client left first
    "refused",  # the gateway answered in the agent's place
]
PairStatus = Literal["compared", "inconclusive", "run_error", "diverged", "skipped"]


class Record(Struct, array_like=True, tag=True, frozen=True, gc=False):
    pass


class Pin(Record, frozen=True):
    """Binds a thread to a version. Where `key` is not `thread`, the key is an alias of that thread."""

    agent: str
    key: str
    thread: str
    version: str
    routing: Routing
    created_at: float
    seen_at: float
    experiment: str | None = None
    arm: str | None = None
    unit: str | None = None
    shadows: str = ""
    """The shadows that sampled this thread, separated by spaces."""


class Exposure(Record, frozen=True):
    """A unit's entry into an experiment, at its first turn routed by it."""

    experiment: str
    unit: str
    arm: str
    at: float
    attributes: str
    """A JSON object."""


class Turn(Record, frozen=True):
    id: str
    started_at: float
    ended_at: float
    agent: str
    thread: str | None
    thread_started_at: float | None
    user: str | None
    trace_id: str
    version: str
    revision: str
    routing: Routing
    experiment: str | None
    """With `arm` and `unit`, what the thread was assigned to, even after it has been moved."""
    arm: str | None
    unit: str | None
    status: int | None
    failure: Failure | None
    latency_ms: float
    first_byte_ms: float | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    tool_calls: int
    tool_errors: int
    incidents: int
    """Tool calls that a safety rule blocked."""


class LiveCall(Record, frozen=True):
    """A write at the live tools listener, or any call that was stopped there."""

    id: str
    at: float
    agent: str
    version: str
    turn: str | None
    thread: str | None
    server: str
    tool: str
    arguments: str | None
    """Redacted JSON."""
    decision: Literal["forwarded", "blocked", "frozen", "refused"]
    rule: str | None
    status: int | None


class Pair(Record, frozen=True):
    """A live turn and its shadow twin, or the reason why it has none."""

    shadow: str
    turn: str
    at: float
    started_at: float
    """Of the live turn."""
    thread: str | None
    user: str | None
    live_version: str
    live_trace_id: str
    status: PairStatus
    reason: str | None = None
    trace_id: str | None = None
    same: int = 0
    extra: int = 0
    missing: int = 0
    different: int = 0
    incidents: int = 0
    live_incidents: int = 0
    live_failure: Failure | None = None
    failure: Failure | None = None
    live_latency_ms: float | None = None
    latency_ms: float | None = None
    live_tokens: int | None = None
    tokens: int | None = None
    live_cost: float | None = None
    cost: float | None = None
    charged_tokens: int = 0
    """What the budget was charged: the reported usage, or an estimate where there was none."""
    charged_cost: float = 0.0
    replayed: int = 0
    """With the next four, how the shadow's tool calls were answered."""
    approximate: int = 0
    simulated: int = 0
    read_through: int = 0
    missed: int = 0
    kinds: str | None = None
    """JSON, without arguments: [kind, server, tool, fields] for each difference that could be described."""
    rules: str | None = None
    """JSON: [rule, critical, whether the live twin hit it too] for each safety rule that the shadow hit."""
    differences: str | None = None
    """Redacted JSON: a list of {kind, server, tool, fields, live, shadow}."""
    bodies: str | None = None
    """Redacted JSON: the request, and each side's answer and tool calls."""


class Transcript(Record, frozen=True):
    """The content of a live turn that is kept."""

    turn: str
    started_at: float
    at: float
    """When it ended."""
    agent: str
    thread: str | None
    user: str | None
    version: str
    trace_id: str
    failure: Failure | None
    """The agent's. A user who left mid-answer is none."""
    incidents: int
    whole_thread: bool
    """The thread's other turns are kept too. If not, this one was kept for how it went."""
    whole_tape: bool
    """False if the agent may have made writes that carried no context, and so are not among its calls."""
    samples: str | None
    """JSON: for each scorer that sampled it, the chance of that. null where only its thread may be sampled."""
    bodies: str | None
    """As a pair's, with the `live` side alone. None if the redaction failed, or had no time."""
    thread_started_at: float | None = None


UNFINISHED_SHADOW_TURNS = "unfinished_shadow_turns"


class Count(Record, frozen=True):
    """Something that happened `n` times and has no row of its own. `scope` is an agent or a shadow.

    A later count with the same id replaces it.
    """

    id: str
    at: float
    scope: str
    name: str
    n: int


class Catalog(Record, frozen=True):
    """What an MCP server last said about itself and its tools."""

    agent: str
    server: str
    listing: str


AnyRecord = Pin | Exposure | Turn | LiveCall | Pair | Transcript | Count | Catalog


class Batch(Struct, array_like=True, frozen=True, gc=False):
    """What one process hands over at a time. The numbers let SQL skip a repeat, and count what never came."""

    source: str
    number: int
    records_before: int
    through: float
    """All that the source made before this time is in this batch or an earlier one."""
    open_turns: int
    records: list[AnyRecord]
    last: bool = False
