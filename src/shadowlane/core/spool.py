"""Takes records from the request path, and packs them into numbered batches on their way to SQL."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from shadowlane.core.courtesy import NO_COURTESY, Courtesy
from shadowlane.core.ids import new_id
from shadowlane.core.pacing import next_pass
from shadowlane.core.records import AnyRecord, Batch, Count

# MessagePack has this byte only in numbers, which are shorter. A long run is also quick to search for.
BATCH_END = b"\xc1" * 32
_encoder = msgspec.msgpack.Encoder(enc_hook=str)  # header names are a subclass of str
_UNENCODABLE = (ValueError, OverflowError)  # text that is not Unicode, or a number of over 64 bits
decoder = msgspec.msgpack.Decoder(Batch)


def batches_in(content: bytes, courtesy: Courtesy = NO_COURTESY) -> list[Batch]:
    """Leaves out a batch that was cut short or can't be read. The gap in the numbers counts it as lost."""
    batches = []
    for packed in courtesy.between(content.split(BATCH_END)):
        try:
            batches.append(decoder.decode(packed))
        except ValueError:
            continue
    return batches


class Spool(ABC):
    def __init__(self) -> None:
        self.source = new_id()
        self.stored_through = 0.0
        self.open_turns = 0
        self.observers: list[Callable[[Sequence[AnyRecord]], None]] = []
        """Told of each batch's records. They run on the event loop, and must neither wait nor raise."""
        self._loop = asyncio.get_running_loop()
        self._lock = asyncio.Lock()
        self._unsealed: list[AnyRecord] = []
        self._counts: Counter[tuple[str, str]] = Counter()
        self._levels: dict[tuple[str, str, str], int] = {}
        self._batches = self._records = 0
        self._due = self._closing = False

    def put(self, record: AnyRecord) -> None:
        """Never waits and never fails; a record that can't be kept is counted as lost."""
        self._unsealed.append(record)
        if not self._due:
            self._soon()

    def count(self, scope: str, name: str, n: int = 1) -> None:
        self._counts[scope, name] += n

    def note_level(self, id: str, scope: str, name: str, n: int) -> None:
        """A count that replaces the last one with its id. Each batch takes only the latest."""
        self._levels[id, scope, name] = n
        if not self._due:
            self._soon()

    def note_open_turns(self, change: int) -> None:
        """If this process dies, the turns that it had open are counted as interrupted."""
        self.open_turns += change
        if not self._due:
            self._soon()

    async def open(self) -> None:  # noqa: B027
        """Before the first turn."""

    def secured(self) -> Awaitable[None]:
        """Ends when what has been put would survive this process, or at once if no store can take it."""
        return next_pass()  # the write is already scheduled, and serves all who come before it runs

    async def flush(self) -> None:
        """Store all that has been put so far. Raises StoreUnavailable if it has to wait."""
        # A batch must not be abandoned between its commit and its removal.
        await asyncio.shield(self._flush_alone())

    async def tend(self) -> None:
        """The regular round."""
        await self.flush()

    async def close(self) -> None:
        self._closing = True
        await self.flush()

    async def _flush_alone(self) -> None:
        async with self._lock:
            through = self._seal_counts()
            await self._flush()
            self.stored_through = through

    def _seal_counts(self) -> float:
        now = time.time()
        self._unsealed += [Count(new_id(), now, scope, name, n) for (scope, name), n in self._counts.items()]
        self._counts.clear()
        self._due = True
        self._seal()
        return now

    def _tally(self) -> bytes:
        """A batch without records, whose numbers tell SQL how many went missing before it."""
        return _encoder.encode(
            Batch(self.source, self._batches, self._records, time.time(), self.open_turns, [], self._closing)
        )

    def _soon(self) -> None:
        self._due = True
        self._loop.call_soon(self._seal)

    def _seal(self) -> None:
        if not self._due:
            return
        records, self._unsealed, self._due = self._unsealed, [], False
        while self._levels:
            (id, scope, name), n = self._levels.popitem()
            records.append(Count(id, time.time(), scope, name, n))
        self._batches += 1
        batch = Batch(
            self.source, self._batches, self._records, time.time(), self.open_turns, records, self._closing
        )
        self._records += len(records)
        try:
            packed = _encoder.encode(batch)
        except _UNENCODABLE:  # the gap in the numbers counts what is left out
            kept = list(filter(_can_encode, records))
            before = self._records - len(kept)
            packed = _encoder.encode(msgspec.structs.replace(batch, records=kept, records_before=before))
        self._hand_over(self._batches, packed + BATCH_END)
        for observer in self.observers:
            observer(records)

    @abstractmethod
    def _hand_over(self, number: int, packed: bytes) -> None: ...

    @abstractmethod
    async def _flush(self) -> None: ...


def _can_encode(record: AnyRecord) -> bool:
    try:
        _encoder.encode(record)
    except _UNENCODABLE:
        return False
    return True
