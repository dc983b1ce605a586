"""Submits runs to an executor, and journals each result the moment it arrives."""

import logging
import queue
import statistics
import time
from collections import deque
from concurrent.futures import CancelledError, Future
from functools import partial
from itertools import islice

from alwpr_cli.core.runs import Result, Task
from alwpr_cli.errors import Interrupted
from alwpr_cli.execution.protocol import Executor, Solver
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.study.state import Run
from alwpr_cli.study.store import StudyStore
from alwpr_cli.workflows.observer import Observer

logger = logging.getLogger(__name__)

# A run is reported as possibly hung once it has taken this many times the median duration,
SLOW_RUN_RATIO = 10
# but not before this long, since the start-up of a worker can take seconds.
MIN_SLOW_RUN_SECONDS = 10.0
POLL_INTERVAL_SECONDS = 1.0


def make_task(run: Run, inputs: InputDistribution) -> Task:
    return Task(run.number, inputs.get_solver_arguments(run.row), run.attempt)


class Dispatcher:
    def __init__(
        self,
        store: StudyStore,
        inputs: InputDistribution,
        solver: Solver,
        executor: Executor,
        observer: Observer,
    ) -> None:
        self.store, self.inputs, self.solver, self.executor = store, inputs, solver, executor
        self.observer = observer
        self.finished_count = self.failed_count = self.total_count = 0  # solver calls, for the observer
        # The runs that `collect_runs` has yet to return, in order, and when each got a worker.
        self._start_times: dict[Run, float | None] = {}
        self._durations: deque[float] = deque(maxlen=64)
        self._arrivals: queue.SimpleQueue[tuple[Run, BaseException | None]] = queue.SimpleQueue()

    @property
    def active_count(self) -> int:
        return len(self._start_times)

    def submit_runs(self, runs: list[Run]) -> None:
        if not runs:
            return
        tasks = [make_task(run, self.inputs) for run in runs]
        self._start_times |= dict.fromkeys(runs)
        for run, task, future in zip(runs, tasks, self.executor.submit(tasks), strict=True):
            future.add_done_callback(partial(self._record_result, run, task))

    def collect_runs(self) -> list[Run]:
        """Wait until a run has finished, and return all that have.

        Once the executor has abandoned a task, this waits for the others and raises Interrupted.
        """
        runs: list[Run] = []
        interruption = None
        while self.active_count and (interruption or not runs or not self._arrivals.empty()):
            try:
                run, error = self._arrivals.get(timeout=POLL_INTERVAL_SECONDS)
            except queue.Empty:
                self._report_slow_runs()
                continue
            self._start_times.pop(run, None)
            if isinstance(error, Interrupted):
                interruption = error
            elif error:
                raise error
            elif run.result:
                runs.append(run)
                self._durations.append(run.result.seconds)
                self.finished_count += 1
                self.failed_count += bool(run.result.failure)
                self.observer.report_progress(self.finished_count, self.failed_count, self.total_count)
        if interruption:
            raise interruption
        return runs

    def run_all(self, runs: list[Run], retries: int) -> None:
        """Finish those of `runs` that are pending, with up to `retries` more calls for each that fails."""
        self.finished_count, self.total_count = sum(run.result is not None for run in runs), len(runs)
        while True:
            self.submit_runs([run for run in runs if run.result is None])
            while self.active_count:
                self.collect_runs()
            failed = [run for run in runs if run.attempt < retries and self.store.study.get_failure(run)]
            if not failed:
                return
            self.store.record_retry(failed, charged=False)
            self.total_count += len(failed)

    def check_output_lengths(self) -> None:
        """Raise UsageError if the length of an output without `over` varies between runs."""
        with self.store.lock:
            varying_output = self.store.study.find_varying_output()
        if varying_output:
            name, sizes = varying_output
            raise self.store.study.config.make_error(
                f"the output '{name}' has from {sizes[0]} to {sizes[-1]} values in {len(sizes)} runs. If the "
                "solver chooses its own steps, make their times an output such as 't', and add 'over: t' to "
                "each output on those steps. If the short runs are truncated, set 'size'. The runs are kept.",
                "outputs",
                name,
            )

    def _report_slow_runs(self) -> None:
        """Name each slow run once. Executors start runs in order, so the oldest ones have the workers."""
        now, median = time.monotonic(), statistics.median(self._durations or [float("inf")])
        for run, start_time in list(islice(self._start_times.items(), self.executor.worker_count)):
            if self.executor.is_waiting_for_scheduler(run.number):
                self._start_times[run] = None
            elif start_time is None:
                self._start_times[run] = now
            elif now - start_time > max(MIN_SLOW_RUN_SECONDS, SLOW_RUN_RATIO * median):
                self._start_times[run] = float("inf")
                message = "Run %d has no result after %.0f s, while the median run takes %.2g s. %s"
                logger.warning(
                    message, run.number, now - start_time, median, "solver.timeout ends runs that hang."
                )

    def _record_result(self, run: Run, task: Task, future: Future[Result]) -> None:
        try:
            result = future.result()
            self.store.record_result(run, result)
            self.solver.release(task, result)
        except CancelledError:
            self._arrivals.put((run, Interrupted("the run was cancelled.")))
        except BaseException as error:
            self._arrivals.put((run, error))
        else:
            self._arrivals.put((run, None))
