"""The journal: an append-only file of the events since the last checkpoint.

A record is its payload's length and CRC-32, then the payload: a line of JSON, arrays as raw doubles,
and a newline (which format 1 lacks).
"""

import json
import math
import os
import struct
import threading
import time
import zlib
from pathlib import Path

import numpy as np

from alwpr_cli.errors import UqrunError
from alwpr_cli.io.files import make_write_error, write_atomically
from alwpr_cli.study.state import JournalEvent

_RECORD_HEADER = struct.Struct("<II")
# An fsync costs as much as appending a hundred records, so fast runs share one.
SYNC_INTERVAL_SECONDS = 0.5


class Journal:
    """Append events. Each reaches the kernel at once, and the disk within SYNC_INTERVAL_SECONDS."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._write_error: UqrunError | None = None
        self._last_sync_time = -math.inf
        self._sync_timer: threading.Timer | None = None
        try:
            # A reader that has the old file open keeps all of it, and no reader finds the path absent.
            with write_atomically(path):
                pass
            self._file = path.open("ab", buffering=0)
        except OSError as error:
            raise make_write_error(path, error) from None

    def append_event(self, event_number: int, event: JournalEvent) -> None:
        """Append `event`, whose `event_number` counts from 1 over the lifetime of the study."""
        shapes = {name: array.shape for name, array in event.arrays.items()}
        line = json.dumps([event_number, event.kind, event.payload, shapes]).encode()
        buffers = (np.asarray(array, "<f8").tobytes() for array in event.arrays.values())
        payload = b"".join([line, b"\n", *buffers, b"\n"])
        record = memoryview(_RECORD_HEADER.pack(len(payload), zlib.crc32(payload)) + payload)
        # A record after a torn one would make that read as corruption in the middle of the file.
        if self._write_error:
            raise self._write_error
        try:
            while record:
                record = record[self._file.write(record) :]
        except OSError as error:
            self._write_error = make_write_error(self.path, error)
            raise self._write_error from None
        if time.monotonic() - self._last_sync_time > SYNC_INTERVAL_SECONDS:
            self._sync_file()
        elif self._sync_timer is None:
            timer = self._sync_timer = threading.Timer(SYNC_INTERVAL_SECONDS, self._sync_file)
            timer.daemon = True
            timer.start()

    def _sync_file(self) -> None:
        self._sync_timer, self._last_sync_time = None, time.monotonic()
        try:
            os.fsync(self._file.fileno())
        except OSError as error:
            self._write_error = make_write_error(self.path, error)
        except ValueError:  # the file was closed, since a checkpoint now contains its events
            pass

    def close(self) -> None:
        self._file.close()


def read_journal(path: Path) -> list[tuple[int, JournalEvent]]:
    """Return the events at `path` with their numbers. Drop a torn last record; raise on corruption."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return []
    events, offset = [], 0
    while payload := _read_payload(content, offset):
        events.append(_decode_event(bytes(payload)))
        offset += _RECORD_HEADER.size + len(payload)
    if _is_corrupt_record(content[offset:]) or _contains_valid_record(content[offset + 1 :]):
        remedy = "Restore it from a backup, or move it away to resume from the last checkpoint."
        raise UqrunError(f"{path} is damaged at byte {offset}. {remedy}")
    return events


def _read_payload(content: bytes, offset: int) -> memoryview | None:
    """Return the payload of the record at `offset`, or None if no valid record starts there."""
    if (start := offset + _RECORD_HEADER.size) > len(content):
        return None
    length, checksum = _RECORD_HEADER.unpack_from(content, offset)
    payload = memoryview(content)[start : start + length]
    # The CRC-32 of no bytes is 0, so a block of zeros would be a valid empty record.
    return payload if 0 < length == len(payload) and zlib.crc32(payload) == checksum else None


def _is_corrupt_record(content: bytes) -> bool:
    """Return whether the invalid record `content` is complete. A torn record is short or zero-filled."""
    if len(content) <= _RECORD_HEADER.size or content[-1] == 0:
        return False
    (length, checksum), payload = _RECORD_HEADER.unpack_from(content), content[_RECORD_HEADER.size :]
    return length == len(payload) or checksum == zlib.crc32(payload)


def _contains_valid_record(content: bytes) -> bool:
    start = _RECORD_HEADER.size - 1
    while (start := content.find(b"[", start + 1)) >= 0:
        if content[start + 1 : start + 2].isdigit() and _read_payload(content, start - _RECORD_HEADER.size):
            return True
    return False


def _decode_event(payload: bytes) -> tuple[int, JournalEvent]:
    line, _, buffer = payload.partition(b"\n")
    event_number, kind, data, shapes = json.loads(line)
    values, arrays, start = np.frombuffer(buffer, "<f8", len(buffer) // 8), {}, 0
    for name, shape in shapes.items():
        arrays[name] = values[start : (start := start + math.prod(shape))].reshape(shape)
    return event_number, JournalEvent(kind, data, arrays)
