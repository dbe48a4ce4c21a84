"""The embedded record queue: append-only files that a thread moves into SQL.

A record is in a file before the event loop turns again, so a killed process loses nothing, and a
database that is locked or slow only makes the files wait.
"""

import logging
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import Engine

from shadowlane.core.courtesy import Courtesy
from shadowlane.core.spool import Spool, batches_in
from shadowlane.core.sql import progress
from shadowlane.core.sql.batches import store_batches
from shadowlane.core.sql.database import Database

log = logging.getLogger(__name__)
MAX_WAITING_BYTES = 2**30
_SEGMENT_BYTES = 2 * 2**20


class FileSpool(Spool):
    def __init__(self, folder: Path, database: Database) -> None:
        super().__init__()
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._database = database
        self._closed = sorted(folder.glob("*.batches"))  # what the last process left
        self._next_number = int(self._closed[-1].stem) + 1 if self._closed else 0
        self._waiting_bytes = sum(path.stat().st_size for path in self._closed)
        self._open: BinaryIO | None = None
        self._unwritten: bytes | None = None

    async def open(self) -> None:
        """Stores what earlier processes left, since their pins must be readable, and stops waiting for them."""
        await self._flush()
        for source, batch in (await self._database.run(progress.awaited)).items():
            await self._database.run(progress.give_up_on, source, batch)
        await self.flush()

    def _hand_over(self, number: int, packed: bytes) -> None:
        try:
            if self._waiting_bytes > MAX_WAITING_BYTES:
                raise OSError("the queue is full")
            if self._open is None:
                self._open = (self._folder / f"{self._next_number:012}.batches").open("xb", buffering=0)
                self._next_number += 1
            self._waiting_bytes += (written := self._open.write(packed))
            if written < len(packed):
                raise OSError("the disk is full")
            self._unwritten = None
            if self._open.tell() > _SEGMENT_BYTES:
                self._close_segment()
        except OSError as error:
            if self._unwritten is None:
                log.error("records are being lost: %s", error)
            self._unwritten = packed
            self._close_segment()

    async def _flush(self) -> None:
        self._close_segment()
        latest, courtesy = self._unwritten, Courtesy()
        for path in list(self._closed):
            self._waiting_bytes -= await self._database.run(_store_segment, path, courtesy)
            self._closed.remove(path)
        if latest:  # its number tells SQL how many records went missing before it
            await self._database.run(store_batches, batches_in(latest))

    def _close_segment(self) -> None:
        if self._open:
            self._closed.append(Path(self._open.name))
            with suppress(OSError):
                self._open.close()
            self._open = None


def _store_segment(engine: Engine, path: Path, courtesy: Courtesy) -> int:
    content = path.read_bytes()
    store_batches(engine, batches_in(content, courtesy), courtesy)
    courtesy.give_way()
    path.unlink()
    return len(content)
