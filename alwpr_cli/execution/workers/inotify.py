"""A minimal binding of Linux's inotify(7), which reports file accesses without privileges."""

import ctypes
import os
import struct
import sys
from contextlib import suppress

# From <sys/inotify.h>.
IN_ACCESS = 0x1
IN_CLOSE_WRITE = 0x8
IN_CLOSE_NOWRITE = 0x10
IN_OPEN = 0x20
IN_MOVED_TO = 0x80
IN_MASK_CREATE = 0x10000000
IN_ISDIR = 0x40000000
IN_ONESHOT = 0x80000000
_EVENT_HEADER = struct.Struct("iIII")  # watch descriptor, mask, cookie, name length


class AccessWatcher:
    """Reports the watched files that any process on this host opens or replaces.

    It reports nothing on other systems, or beyond the user's limits in /proc/sys/fs/inotify.
    """

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        flags = os.O_NONBLOCK | os.O_CLOEXEC
        self._descriptor = self._libc.inotify_init1(flags) if sys.platform == "linux" else -1
        self._paths: dict[int, str] = {}
        self._unread_paths: dict[int, str] = {}

    def add_watch(self, path: str) -> None:
        """Watch a file, or the entries of a directory."""
        if self._descriptor >= 0:
            mask = IN_OPEN | IN_CLOSE_WRITE | IN_CLOSE_NOWRITE | IN_MOVED_TO
            if (watch := self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask)) >= 0:
                self._paths.setdefault(watch, path)

    def watch_first_read(self, path: str) -> None:
        """Watch the file at `path` for one read. An event for every read could overflow the queue."""
        if self._descriptor >= 0:
            mask = ctypes.c_uint32(IN_ACCESS | IN_ONESHOT | IN_MASK_CREATE)
            if (watch := self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask)) >= 0:
                self._unread_paths[watch] = path

    def is_unread(self, path: str) -> bool:
        """Return whether no process read `path` between `watch_first_read` and the last `read_accesses`."""
        return path in self._unread_paths.values()

    def read_accesses(self) -> dict[str, int]:
        """Return the files accessed since the last call, each with the union of its event masks."""
        accesses: dict[str, int] = {}
        with suppress(BlockingIOError):
            while self._paths:
                data, offset = os.read(self._descriptor, 2**16), 0
                while offset < len(data):
                    watch, mask, _, length = _EVENT_HEADER.unpack_from(data, offset)
                    offset += _EVENT_HEADER.size + length
                    self._unread_paths.pop(watch, None)
                    if watch in self._paths and not mask & IN_ISDIR:
                        name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
                        path = f"{self._paths[watch]}/{name}" if name else self._paths[watch]
                        accesses[path] = accesses.get(path, 0) | mask
        return accesses
