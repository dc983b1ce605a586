"""The interface between the job array executor and a batch scheduler."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, Protocol

from alwpr_cli.errors import UqrunError


class ArraySlot(NamedTuple):
    """Identifies a job. Unlike a job id, it is known before the submission."""

    array_name: str
    array_index: int


@dataclass(frozen=True)
class JobArray:
    """Jobs of which the one with index i executes `command` with `arguments[i]` appended."""

    name: str
    command: Sequence[str]
    arguments: Sequence[str]
    variables: Mapping[str, str]  # for the jobs' environment; secret, so never in a file or a command line
    max_running_count: int


class JobState(Enum):
    """The states of a job that the executor treats differently."""

    PENDING = auto()
    RUNNING = auto()
    HELD = auto()  # requeued and held, so it would never start
    CANCELLED = auto()
    PREEMPTED = auto()
    TIMEOUT = auto()
    OUT_OF_MEMORY = auto()
    ENDED = auto()  # for any other cause
    UNKNOWN = auto()  # the scheduler has no record of it


@dataclass(frozen=True)
class JobStatus:
    """The scheduler's record of one job."""

    state: JobState
    job_id: str = ""
    wait_reason: str = ""  # set if the job is waiting for a reason that may be permanent


class SchedulerError(UqrunError):
    """A command of the scheduler failed. Unless a subclass says otherwise, it had no effect."""


class QueueLimitError(SchedulerError):
    """The scheduler rejected a submission since the user has too many jobs."""


class SchedulerUnavailableError(SchedulerError):
    """The scheduler did not respond, so the command may or may not have had its effect."""


class Scheduler(Protocol):
    """Submits, queries and cancels job arrays. A method raises SchedulerError if its command fails."""

    def submit_array(self, array: JobArray) -> None:
        """Submit the jobs of `array`."""

    def query_jobs(self, slots: Collection[ArraySlot]) -> dict[ArraySlot, JobStatus]:
        """Return the status of the job in each of `slots`."""

    def cancel_jobs(self, job_ids: Mapping[ArraySlot, str]) -> None:
        """Cancel jobs, whose ids are from `query_jobs`."""

    def build_cancel_commands(self) -> list[list[str]]:
        """Return the commands that would cancel all unfinished jobs of the study, also earlier drivers'."""

    def cancel_all(self) -> None:
        """Execute the commands of `build_cancel_commands`."""

    def get_log_path(self, slot: ArraySlot) -> Path:
        """Return the file that receives the job's stdout and stderr."""
