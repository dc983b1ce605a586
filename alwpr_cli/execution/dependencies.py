"""The driver's side of dependency tracking: it compares the files that each run read with the study's.

`StudyState.dependencies` maps a path relative to the config directory to its digest, or to MODIFIED for a
file that every run updates. A key with OUTPUT_PREFIX marks a file that the solver writes, which is ignored.
"""

import os
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path

from alwpr_cli.config import Config
from alwpr_cli.core.runs import Result, Task
from alwpr_cli.errors import UqrunError
from alwpr_cli.execution.digests import compute_dependency_digest
from alwpr_cli.execution.protocol import Executor, Solver
from alwpr_cli.execution.workers.tracker import MODIFIED, OVERWRITTEN, WRITTEN, TrackingScope

OUTPUT_PREFIX = "written:"
# The access in the report on a file under `solver.links` that changed.
LINK_MODIFIED = "link"


def make_tracking_scope(
    config: Config,
    runs_directory: Path,
    extra_roots: Iterable[Path] = (),
    linked_paths: Iterable[Path] = (),
    mentioned_names: Iterable[str] = (),
) -> TrackingScope:
    """Return the scope that covers the config directory and `extra_roots`, without the study's files."""
    study_stem = str(runs_directory.parent).removesuffix(".work")
    study_files = [
        Path(study_stem),
        Path(f"{study_stem}.h5"),
        config.source.directory / config.source.path.name,
    ]
    ignored_paths = [path for path in study_files if not path.is_dir()]
    outputs = config.outputs.values() if isinstance(config.outputs, dict) else ()
    readers = [output.python.rpartition(":")[0].removesuffix(".py") for output in outputs if output.python]
    return TrackingScope(
        roots=list(dict.fromkeys(map(os.path.realpath, [config.source.directory, *extra_roots]))),
        ignored_paths=[os.path.realpath(path) for path in (*ignored_paths, *linked_paths)],
        mentioned_names=set(mentioned_names),
        reader_names={f"{Path(reader.replace('.', '/')).name}.py" for reader in readers},
        # An array job makes one call, on a node where no editor or search opens the user's files.
        min_recurrence_count=1 if config.execution.job_arrays else 2,
    )


def find_changed_dependencies(dependencies: Mapping[str, str], config_directory: Path) -> dict[str, str]:
    """Return the current digest of each file that differs from its digest in `dependencies`."""
    current_digests = {
        name: compute_dependency_digest(f"{config_directory}/{name}")
        for name, digest in dependencies.items()
        if digest not in ("", MODIFIED) and ":" not in digest and OUTPUT_PREFIX + name not in dependencies
    }
    return {name: digest for name, digest in current_digests.items() if digest != dependencies[name]}


class DependencyChecker:
    """Verifies that all runs read the same version of each file. `recorded` is the study's state."""

    def __init__(self, recorded: Mapping[str, str]) -> None:
        self._recorded = dict(recorded)
        self._lock = threading.Lock()

    def verify_result(self, task: Task, result: Result) -> Result:
        """Return `result` with its workers' reports converted to the study's entries, or raise UqrunError."""
        if not result.dependencies:
            return result
        entries = {}
        with self._lock:
            for name, report in result.dependencies.items():
                access, _, digest = report.rpartition(":")
                recorded = self._recorded.get(name)
                if access == LINK_MODIFIED:
                    raise UqrunError(
                        f"{name} changed during run {task.number}. It is under solver.links, so a solver "
                        "that writes to it changes the original. Restore it, and list it under solver.files."
                    )
                if access == WRITTEN or (access == OVERWRITTEN and recorded in (None, MODIFIED)):
                    entries[OUTPUT_PREFIX + name] = ""
                elif OUTPUT_PREFIX + name in self._recorded:
                    continue
                elif recorded in (None, digest, access):
                    entries[name] = recorded or access or digest
                else:
                    raise UqrunError(
                        f"{name} changed while uqrun ran, and the solver reads it, so run {task.number} was "
                        "not recorded. Restore the file and repeat the command, or use 'uqrun fit' with "
                        "--keep-runs or --fresh. If the solver updates the file, end its name in '.cache'."
                    )
            self._recorded |= entries
        return replace(result, dependencies=entries)


class DependencyCheckingExecutor(Executor):
    """Wraps `executor`, so that a future raises UqrunError if its run read another version of a file."""

    def __init__(self, executor: Executor, solver: Solver, recorded: Mapping[str, str]) -> None:
        self.worker_count = executor.worker_count
        self._executor, self._solver, self._checker = executor, solver, DependencyChecker(recorded)

    def submit(self, tasks: list[Task]) -> list[Future[Result]]:
        futures: list[Future[Result]] = [Future() for _ in tasks]
        for task, future, source in zip(tasks, futures, self._executor.submit(tasks), strict=True):
            source.add_done_callback(partial(self._complete_future, task, future))
        return futures

    def is_waiting_for_scheduler(self, run_number: int) -> bool:
        return self._executor.is_waiting_for_scheduler(run_number)

    def close(self) -> None:
        self._executor.close()

    def _complete_future(self, task: Task, future: Future[Result], source: Future[Result]) -> None:
        result = None
        try:
            result = source.result()
            future.set_result(self._checker.verify_result(task, result))
        except BaseException as error:
            if result:
                self._solver.release(task, result)  # so that the rejected call is not adopted later
            future.set_exception(error)
