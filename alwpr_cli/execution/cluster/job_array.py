"""Runs each batch as a job array. Files and job names hold all state, so a new driver can adopt the jobs."""

import json
import logging
import os
import shlex
import shutil
import signal
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from alwpr_cli.config import Config
from alwpr_cli.core.runs import Result, Task
from alwpr_cli.errors import Interrupted, UqrunError
from alwpr_cli.execution.cluster.deadline import TIME_LIMIT_MESSAGE, Deadline
from alwpr_cli.execution.cluster.job_files import (
    REQUEST_SUFFIX,
    RESULT_SUFFIX,
    SOLVER_ENVIRONMENT_VARIABLE,
    STARTED_SUFFIX,
    JobFiles,
    JobRequest,
)
from alwpr_cli.execution.cluster.remote import compute_solver_digest
from alwpr_cli.execution.cluster.scheduler import (
    ArraySlot,
    JobArray,
    JobState,
    JobStatus,
    QueueLimitError,
    Scheduler,
    SchedulerError,
    SchedulerUnavailableError,
)
from alwpr_cli.execution.protocol import Executor, Solver
from alwpr_cli.execution.workers.calls import format_call_name
from alwpr_cli.execution.workers.pool import read_tail
from alwpr_cli.io.files import make_write_error

logger = logging.getLogger(__name__)

# For result files. Each poll lists one directory.
POLL_INTERVAL_SECONDS = 0.25
# Sites ask for few queries, so their interval is this fraction of the time since the last submission.
QUERY_BACKOFF_FRACTION = 0.1
# Short enough to detect a job that fails at its start.
MIN_QUERY_INTERVAL_SECONDS = 1.0
# Well below the 300 s for which Slurm keeps the record of a finished job by default.
MAX_QUERY_INTERVAL_SECONDS = 30.0
# On a network file system, a result can appear after its job has left the queue.
RESULT_GRACE_SECONDS = 3.0
# Longer than a restart or a failover of the controller. A longer outage stops the driver.
OUTAGE_TIMEOUT_SECONDS = 900.0
# A third job of one run that ends without a result is unlikely to be a coincidence.
MAX_JOB_FAILURES = 3
# Slurm's default MaxArraySize is 1001.
MAX_ARRAY_SIZE = 1000

JOB_COMMAND = (sys.executable, "-P", "-m", "alwpr_cli.execution.cluster.job_main")

# Another job for the same inputs would exceed the same limit.
_LIMIT_FAILURES = {
    JobState.TIMEOUT: "exceeded its time limit (slurm.time)",
    JobState.OUT_OF_MEMORY: "exceeded its memory limit (--mem in slurm.directives)",
}


@dataclass
class ArrayJob:
    """The driver's state of one task, across all jobs that are submitted for it."""

    task: Task
    files: JobFiles
    future: Future[Result] = field(default_factory=Future)
    slot: ArraySlot | None = None  # None until it is submitted
    failure_count: int = 0  # of jobs that ended without a result
    end_time: float | None = None  # when a query first showed that the job had ended
    is_confirmed: bool = False  # whether this driver has evidence that the job in `slot` was queued
    is_legacy: bool = False  # submitted by uqrun 0.1.0, with a script that names a module that is gone


class JobArrayExecutor(Executor):
    """Runs each task in a job of `scheduler`. A background thread submits the jobs and polls them.

    `directory` holds the job files, and is a subdirectory of the solver's runs directory.
    """

    def __init__(
        self, config: Config, solver: Solver, scheduler: Scheduler, directory: Path, deadline: Deadline
    ) -> None:
        section = config.require_solver("fit")
        self.worker_count = config.execution.get_worker_count(section.cores)
        self._variables = {SOLVER_ENVIRONMENT_VARIABLE: json.dumps(section.environment)}
        self._config, self._scheduler, self._directory, self._deadline = (
            config,
            scheduler,
            directory,
            deadline,
        )
        self._solver_digest = compute_solver_digest(solver)
        # Unless the user sets a limit, the scheduler decides how many jobs of a batch run at once.
        has_limit = {"workers", "cores"} & config.execution.model_fields_set
        self._max_running_count = self.worker_count if has_limit else MAX_ARRAY_SIZE
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise make_write_error(directory, error) from None
        self._jobs: list[ArrayJob] = []
        self._running_numbers: set[int] = set()  # of the runs, according to the last query
        self._existing_files = {
            path.stem.rpartition("-")[0]: JobFiles(path.with_suffix(""))
            for path in directory.glob(f"*{REQUEST_SUFFIX}")
        }
        self._max_array_size = MAX_ARRAY_SIZE
        self._cancellation: Interrupted | None = None
        self._reported_reasons = {""}
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._last_submit_time = self._last_response_time = self._last_progress_time = time.monotonic()
        self._next_submit_time = self._next_query_time = 0.0
        self._thread = threading.Thread(target=self._run_poll_loop, name="uqrun-jobs", daemon=True)
        self._thread.start()

    def submit(self, tasks: list[Task]) -> list[Future[Result]]:
        jobs = [self._create_job(task) for task in tasks]
        if adopted_count := sum(job.slot is not None for job in jobs):
            logger.info(f"Picking up {adopted_count} jobs that were submitted earlier.")
        with self._lock:
            self._jobs += jobs
        return [job.future for job in jobs]

    def is_waiting_for_scheduler(self, run_number: int) -> bool:
        return run_number not in self._running_numbers

    def close(self) -> None:
        """Cancel the jobs, unless the driver stops at its deadline or at a signal other than SIGINT."""
        self._closed.set()
        self._thread.join()
        request_paths = list(self._directory.glob(f"*{REQUEST_SUFFIX}"))
        keep_jobs = not self._deadline.has_time_for(0) and self._deadline.received_signal != signal.SIGINT
        with suppress(UqrunError):
            if request_paths and not keep_jobs:
                self._scheduler.cancel_all()
            elif request_paths and (commands := self._scheduler.build_cancel_commands()):
                suggestion = "; ".join(map(shlex.join, commands))
                logger.info(f"The jobs of {len(request_paths)} runs go on. To cancel them: {suggestion}")
                return
            for path in request_paths:
                path.unlink()
            if not any(self._directory.glob(f"*{RESULT_SUFFIX}")):
                shutil.rmtree(self._directory, ignore_errors=True)

    def _create_job(self, task: Task) -> ArrayJob:
        files = self._existing_files.pop(format_call_name(task), None)
        if files and files.has_legacy_request(task, self._config):
            return ArrayJob(task, files, slot=files.read_slot(), is_legacy=True)
        files = JobFiles.for_task(self._directory, task, self._solver_digest)
        return ArrayJob(task, files, slot=files.read_slot())

    def _get_unfinished_jobs(self) -> list[ArrayJob]:
        with self._lock:
            self._jobs = [job for job in self._jobs if not job.future.done()]
            return list(self._jobs)

    def _run_poll_loop(self) -> None:
        while not self._closed.wait(POLL_INTERVAL_SECONDS):
            try:
                self._collect_results(self._get_unfinished_jobs())
                if not self._deadline.has_time_for(0):
                    raise Interrupted(TIME_LIMIT_MESSAGE)
                self._update_states(self._get_unfinished_jobs())
                self._submit_jobs(self._get_unfinished_jobs())
            except Exception as error:
                for job in self._get_unfinished_jobs():
                    job.future.set_exception(error)

    def _collect_results(self, jobs: list[ArrayJob]) -> None:
        file_names = {path.name for path in self._directory.iterdir()} if jobs else set()
        for job in jobs:
            if job.files.get_path(RESULT_SUFFIX).name in file_names:
                self._complete_job(job, job.files.read_result())

    def _complete_job(self, job: ArrayJob, result: Result) -> None:
        # The study records the result in a callback. If the driver dies first, the call's record has it.
        job.future.set_result(result)
        job.files.delete_all()
        if job.slot:
            self._scheduler.get_log_path(job.slot).unlink(missing_ok=True)
        self._next_submit_time = 0.0  # The queue may have capacity again.

    def _update_states(self, jobs: list[ArrayJob]) -> None:
        """Query the scheduler if a query is due, and handle the jobs that will produce no result."""
        now, submitted = time.monotonic(), {job.slot: job for job in jobs if job.slot}
        if not submitted:
            self._last_response_time = now
        if not submitted or now < self._next_query_time:
            return
        self._next_query_time = now + _compute_backoff(now - self._last_submit_time)
        try:
            statuses = self._scheduler.query_jobs(submitted)
            unrunnable_ids = {
                slot: status.job_id
                for slot, status in statuses.items()
                if status.state is JobState.HELD
                or (status.state is JobState.PENDING and submitted[slot].is_legacy)
            }
            self._scheduler.cancel_jobs(unrunnable_ids)
        except SchedulerError as error:
            if now > self._last_response_time + OUTAGE_TIMEOUT_SECONDS:
                raise
            self._report_wait("A query failed and will be retried", str(error))
            return
        self._last_response_time = now
        self._running_numbers = {
            submitted[slot].task.number
            for slot, status in statuses.items()
            if status.state is JobState.RUNNING
        }
        for slot, status in statuses.items():
            job = submitted[slot]
            if slot in unrunnable_ids:
                self._handle_missing_result(job, slot, status)
            elif status.state in (JobState.PENDING, JobState.RUNNING):
                job.end_time, job.is_confirmed = None, True
                self._report_wait(f"Job {status.job_id} is waiting. Slurm's reason", status.wait_reason)
            elif status.state is JobState.CANCELLED and job.is_confirmed:
                # A job that was cancelled before this driver started is resubmitted instead.
                message = (
                    f"the job of run {job.task.number} was cancelled. Run the same command again to resume."
                )
                self._cancellation = Interrupted(message)
                job.slot = None
            elif job.end_time is None:
                job.end_time = now
            elif now >= job.end_time + RESULT_GRACE_SECONDS:
                self._handle_missing_result(job, slot, status)

    def _report_wait(self, description: str, reason: str) -> None:
        if reason not in self._reported_reasons:
            self._reported_reasons.add(reason)
            logger.info(f"{description}: {reason}")

    def _handle_missing_result(self, job: ArrayJob, slot: ArraySlot, status: JobStatus) -> None:
        """Resubmit the job, fail its run, or raise UqrunError if the cause lies outside the solver."""
        is_unrelated = status.state in (JobState.PREEMPTED, JobState.CANCELLED) or job.is_legacy
        if not is_unrelated and (job.is_confirmed or status.state is not JobState.UNKNOWN):
            job.failure_count += 1
        hold_note = f" ({status.wait_reason})" if status.wait_reason else ""
        cause = _LIMIT_FAILURES.get(status.state)
        if not cause and job.failure_count < MAX_JOB_FAILURES:
            logger.info(
                f"The job of run {job.task.number} produced no result{hold_note}. Submitting it again."
            )
            if job.is_legacy:
                job.files.delete_request()
                job.files = JobFiles.for_task(self._directory, job.task, self._solver_digest)
            job.slot = job.end_time = None
            job.is_confirmed = job.is_legacy = False
            return
        cause = cause or f"ended {MAX_JOB_FAILURES} times{hold_note}"
        details = "It printed nothing."
        with suppress(FileNotFoundError), self._scheduler.get_log_path(slot).open("rb") as log:
            details = f"It printed:\n{read_tail(log)}"
        if not job.files.get_path(STARTED_SUFFIX).exists():
            raise UqrunError(
                f"the job of run {job.task.number} {cause} before the solver started. {details}\n"
                "Check the config's slurm section, then run the same command again."
            )
        # The cause may be specific to these inputs, so the study continues.
        self._complete_job(job, Result(failure=f"its job {cause} before it finished", details=details))

    def _submit_jobs(self, jobs: list[ArrayJob]) -> None:
        """Submit one array, halving it until it is accepted. After a transient error, retry later."""
        now, unsubmitted = time.monotonic(), [job for job in jobs if job.slot is None]
        if self._cancellation:
            for job in unsubmitted:
                job.files.delete_request()
                job.future.set_exception(self._cancellation)
            return
        if not jobs or any(job.is_confirmed for job in jobs):
            self._last_progress_time = now
        # The scheduler throttles each array separately, so a further one must fit beside the active jobs.
        active_count = len(jobs) - len(unsubmitted)
        free_count = max(0, self._max_running_count - active_count) if active_count else MAX_ARRAY_SIZE
        batch = unsubmitted[: min(self._max_array_size, free_count)]
        initial_size = len(batch)
        while batch and now >= self._next_submit_time and not self._closed.is_set():
            try:
                self._submit_array(batch)
                # With active jobs, a rejection says nothing about the size of an array.
                if len(batch) < initial_size and not active_count:
                    self._max_array_size = len(batch)
                return
            except SchedulerError as error:
                is_unavailable = isinstance(error, SchedulerUnavailableError)
                if len(batch) > 1 and not is_unavailable:
                    batch = batch[: len(batch) // 2]
                    continue
                stalled_seconds = now - self._last_progress_time
                is_transient = is_unavailable or isinstance(error, QueueLimitError) or active_count
                if not is_transient or stalled_seconds > OUTAGE_TIMEOUT_SECONDS:
                    raise
                self._report_wait("A submission failed and will be retried", str(error))
                delay = MAX_QUERY_INTERVAL_SECONDS if active_count else _compute_backoff(stalled_seconds)
                self._next_submit_time = time.monotonic() + delay

    def _submit_array(self, batch: list[ArrayJob]) -> None:
        # The requests are written first and name the array, so a driver that dies here leaves no unknown job.
        name = f"uqrun-{os.urandom(6).hex()}"
        for index, job in enumerate(batch):
            job.slot = ArraySlot(name, index)
            job.files.write_request(JobRequest(job.task, self._config, self._solver_digest, job.slot))
        command, arguments = (
            [*JOB_COMMAND, str(self._directory), name],
            [job.files.stem.name for job in batch],
        )
        try:
            self._scheduler.submit_array(
                JobArray(name, command, arguments, self._variables, self._max_running_count)
            )
        except SchedulerUnavailableError:
            self._next_query_time = 0.0
            raise  # The array may exist, so the jobs keep their slots until a query shows otherwise.
        except SchedulerError:
            for job in batch:
                job.slot = None
                job.files.delete_request()
            raise
        self._last_submit_time = time.monotonic()
        self._next_query_time = min(
            self._next_query_time, self._last_submit_time + MIN_QUERY_INTERVAL_SECONDS
        )
        for job in batch:
            job.is_confirmed = True


def _compute_backoff(elapsed_seconds: float) -> float:
    return min(
        max(QUERY_BACKOFF_FRACTION * elapsed_seconds, MIN_QUERY_INTERVAL_SECONDS), MAX_QUERY_INTERVAL_SECONDS
    )
