"""The interfaces of a solver and of an executor."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from concurrent.futures import Future

from alwpr_cli.core.runs import Result, Task
from alwpr_cli.plugins import Coordinates


class Solver(ABC):
    """Maps one input point to named outputs. It keeps its files in the runs directory of one study."""

    @abstractmethod
    def run(self, task: Task) -> Result:
        """Execute one solver call for `task`. Thread-safe.

        A failure is returned as a Result with its cause. If a killed driver had started the same task,
        that call is awaited and adopted instead of repeated. Raises Interrupted after `close`.
        """

    @abstractmethod
    def release(self, task: Task, result: Result) -> None:
        """Delete the recovery data of `task`, whose `result` the study has recorded."""

    @abstractmethod
    def close(self) -> None:
        """Terminate every process that this solver started, including descendants."""

    @abstractmethod
    def get_fingerprint(self) -> dict[str, str]:
        """Return the settings and file digests that the results depend on, by config key or file name."""

    def get_reader_fingerprint(self) -> dict[str, str]:
        """Return the settings and file digests that affect only `reread_outputs`."""
        return {}

    def reread_outputs(self, task: Task) -> Result | None:
        """Read the outputs of a finished `task` again, or return None if its run directory was deleted."""
        return None

    def get_coordinates(self) -> Mapping[str, Coordinates]:
        """Return the coordinates of the entries of vector outputs, by output name, where they are known."""
        return {}


class Executor(ABC):
    """Runs tasks in the order of submission, `worker_count` at a time."""

    worker_count: int

    @abstractmethod
    def submit(self, tasks: list[Task]) -> list[Future[Result]]:
        """Queue `tasks` and return one future per task, without blocking.

        A future raises Interrupted if a signal or a time limit prevented its task from finishing: that task
        stays pending. Futures complete in a background thread, so callbacks run while the caller computes.
        """

    def is_waiting_for_scheduler(self, run_number: int) -> bool:
        """Return whether a batch scheduler has yet to start the submitted run `run_number`."""
        return False

    @abstractmethod
    def close(self) -> None:
        """Discard queued tasks and terminate running ones. No future completes after this returns."""
