"""What a busy installation has stored: `bench.export`'s turns, with all else that serving them would leave."""

import random

from msgspec.structs import replace

from bench import export, shadow_readout
from bench.wide.wire import encoded
from shadowlane.core.outcomes import Outcome, store_outcomes
from shadowlane.core.records import Count, Exposure, LiveCall, Pin, Transcript
from shadowlane.core.sql.batches import store_records
from shadowlane.core.sql.database import writing

_BATCH = 5000


def _bodies(number):
    body = {"messages": [{"role": "user", "content": f"Order {number} came late. " + "Please help. " * 60}]}
    request = {"method": "POST", "path": "/v1/chat/completions", "body": body}
    side = {"text": "I am sorry that it was late.", "calls": [], "calls_cut": 0}
    return encoded({"request": request, "live": side, "shadow": side}).decode()


def _records(number, at, chance):
    """Of ten turns, two write, two are mirrored and one is kept. One in a hundred fails."""
    turn = export.turn(number, chance)
    version, failure = "v1" if turn.arm == "control" else "v2", None if number % 100 else "server_error"
    times = {"started_at": at, "ended_at": at, "thread_started_at": at}
    thread, user = f"thread-{number // 5}", turn.user
    yield (
        turn := replace(turn, id=f"{number:032x}", thread=thread, version=version, failure=failure, **times)
    )
    if number % 5:
        return
    yield Pin("support", thread, thread, version, "experiment", at, at, "ab", turn.arm, user)
    yield Exposure("ab", user, turn.arm, at, "{}")
    call = "billing", "refund", '{"amount":20}', "forwarded", None, 200
    yield LiveCall(turn.id, at, "support", version, turn.id, thread, *call)
    pair, bodies = shadow_readout.pair(number, chance), _bodies(number)
    yield replace(pair, at=at, started_at=at, thread=thread, user=user, bodies=bodies)
    if number % 10 == 0:
        owners = "support", thread, user, version, turn.trace_id
        yield Transcript(turn.id, at, at, *owners, failure, 0, True, True, None, bodies, at)
        yield Count(turn.id, at - 10 * number, "support", "unattributed_live_calls", 1)


def add(engine, numbers, at):
    chance = random.Random(numbers.start)
    for start in range(0, len(numbers), _BATCH):
        some = numbers[start : start + _BATCH]
        with writing(engine) as connection:
            store_records(connection, [row for n in some for row in _records(n, at + n / 1e6, chance)])
        resolved = [
            ("support", f"o{n}", "resolved", "thread", f"thread-{n // 5}", n % 3 % 2) for n in some[::5]
        ]
        store_outcomes(engine, [Outcome(*fields) for fields in resolved])
    if engine.name == "postgresql":
        with writing(engine) as connection:
            connection.exec_driver_sql("ANALYZE")  # as it would by itself within a minute
