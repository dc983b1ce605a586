"""The executor for the local machine."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from alwpr_cli.core.runs import Result, Task
from alwpr_cli.execution.protocol import Executor, Solver
from alwpr_cli.execution.worker_slots import FifoSemaphore, SlotReservation, current_reservation

# While tasks are queued, futures complete in batches at this interval. Waking the journal and the loop for
# each result would slow a fast solver. A delayed result is already durable in its call record.
COMPLETION_INTERVAL_SECONDS = 0.02
# After a run this fast, the next one is prepared before its slot is free. A slow run would gain nothing,
# and the check against the job's time limit would be made too early.
FAST_RUN_SECONDS = 0.05


class LocalExecutor(Executor):
    """Two threads share each worker slot, and one more thread completes the futures."""

    def __init__(self, solver: Solver, worker_count: int) -> None:
        self.worker_count = worker_count
        self._solver = solver
        self._task_executor = ThreadPoolExecutor(2 * worker_count, "uqrun-solver")
        self._callback_executor = ThreadPoolExecutor(1, "uqrun-results")
        self._condition = threading.Condition()
        self._unfinished_count = 0
        self._slots = FifoSemaphore(worker_count)
        self._prepares_early = False  # whether the solver is fast, and calls `hold_worker_slot`
        self._completions: list[Callable[[], None]] = []

    def submit(self, tasks: list[Task]) -> list[Future[Result]]:
        futures: list[Future[Result]] = [Future() for _ in tasks]
        for task, future in zip(tasks, futures, strict=True):
            future.set_running_or_notify_cancel()
            with self._condition:
                self._unfinished_count += 1
                self._task_executor.submit(self._run_task, task, future, self._slots.reserve_slot())
        return futures

    def close(self) -> None:
        # A closed solver rejects the queued tasks, so that their futures raise Interrupted too.
        self._solver.close()
        self._task_executor.shutdown()
        self._callback_executor.shutdown()

    def _run_task(self, task: Task, future: Future[Result], reservation: SlotReservation) -> None:
        current_reservation.set(reservation)
        if not self._prepares_early:
            reservation.wait_for_slot()
        try:
            result = self._solver.run(task)
            self._prepares_early = reservation.is_released and result.seconds < FAST_RUN_SECONDS
            completion = partial(future.set_result, result)
        except BaseException as error:
            completion = partial(future.set_exception, error)
        reservation.release_slot()
        with self._condition:
            self._unfinished_count -= 1
            self._completions.append(completion)
            if len(self._completions) == 1:
                self._callback_executor.submit(self._complete_futures)
            elif self._has_idle_worker():
                self._condition.notify()

    def _has_idle_worker(self) -> bool:
        return self._unfinished_count < self.worker_count

    def _complete_futures(self) -> None:
        with self._condition:
            self._condition.wait_for(self._has_idle_worker, COMPLETION_INTERVAL_SECONDS)
            completions, self._completions = self._completions, []
        for complete_future in completions:
            complete_future()
