"""Detects a dead rank when the launcher does not: in a ring, each rank monitors its predecessor."""

import os
import socket
import time
from pathlib import Path
from typing import Any

from alwpr_cli.errors import UqrunError

HEARTBEAT_MESSAGE = "heartbeat"
# One small message per second and rank is a negligible load.
CHECK_INTERVAL_SECONDS = 1.0
# A slow file system can block a live rank on another host for a minute. The limit counts checks rather than
# seconds, so that a suspended job can resume.
MAX_MISSED_HEARTBEATS = 180


class HeartbeatMonitor:
    """Monitors a predecessor on the same host through /proc, and any other through heartbeat messages."""

    def __init__(self, communicator: Any) -> None:
        self._communicator, self._missed_count, self._next_check_time = communicator, 0, 0.0
        self._predecessor = (communicator.rank - 1) % communicator.size
        self._successor = (communicator.rank + 1) % communicator.size
        # Ranks in separate containers share a host, but cannot see each other's processes.
        namespace = (socket.gethostname(), Path("/proc/self/ns/pid").readlink())
        namespaces, pids = zip(*communicator.allgather((namespace, os.getpid())), strict=True)
        self._sends_heartbeats = namespaces[self._successor] != namespace
        is_visible = namespaces[self._predecessor] == namespace
        self._process_path = Path(f"/proc/{pids[self._predecessor]}") if is_visible else None

    def record_heartbeat(self) -> None:
        """Record that a heartbeat arrived from the predecessor."""
        self._missed_count = 0

    def check_predecessor(self) -> None:
        """Raise UqrunError if the predecessor is dead, and send a heartbeat if one is due."""
        if time.monotonic() < self._next_check_time:
            return
        self._next_check_time = time.monotonic() + CHECK_INTERVAL_SECONDS
        self._missed_count += 1
        path = self._process_path
        if not (path.exists() if path else self._missed_count <= MAX_MISSED_HEARTBEATS):
            raise UqrunError(f"rank {self._predecessor} has died. Run the same command again to resume.")
        if self._sends_heartbeats:
            self._communicator.send(HEARTBEAT_MESSAGE, self._successor)
