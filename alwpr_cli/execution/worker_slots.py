"""Worker slots, which let one run prepare its directory or read its outputs while another run computes."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class FifoSemaphore:
    """Grants `slot_count` slots at a time, in the order of reservation."""

    def __init__(self, slot_count: int) -> None:
        self._free_count = slot_count
        self._lock = threading.Lock()
        self._waiters: deque[threading.Lock] = deque()

    def reserve_slot(self) -> SlotReservation:
        """Join the queue without blocking."""
        waiter = threading.Lock()
        with self._lock:
            if self._free_count:
                self._free_count -= 1
            else:
                waiter.acquire()
                self._waiters.append(waiter)
        return SlotReservation(self, waiter)

    def release_slot(self) -> None:
        with self._lock:
            if self._waiters:
                self._waiters.popleft().release()
            else:
                self._free_count += 1


class SlotReservation:
    def __init__(self, semaphore: FifoSemaphore, waiter: threading.Lock) -> None:
        self._semaphore, self._waiter = semaphore, waiter
        self.is_released = False

    def wait_for_slot(self) -> None:
        with self._waiter:
            pass

    def release_slot(self) -> None:
        if not self.is_released:
            self.wait_for_slot()
            self.is_released = True
            self._semaphore.release_slot()


# The reservation of the task that this thread runs, if its executor made one.
current_reservation: ContextVar[SlotReservation | None] = ContextVar("current_reservation", default=None)


@contextmanager
def hold_worker_slot() -> Iterator[None]:
    """Delimit the part of a run that counts against `execution.workers`."""
    if reservation := current_reservation.get():
        reservation.wait_for_slot()
    yield
    if reservation:
        reservation.release_slot()
