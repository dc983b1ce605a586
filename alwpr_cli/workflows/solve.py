"""`solve`: solver runs at given points, in a temporary study that makes them resumable."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from alwpr_cli.config import Config
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.execution.cluster.job import JobContext
from alwpr_cli.study.lock import lock_study
from alwpr_cli.study.state import Run, StudyState
from alwpr_cli.study.store import StudyStore, read_study
from alwpr_cli.workflows.importing import read_points
from alwpr_cli.workflows.observer import Observer
from alwpr_cli.workflows.reconcile import apply_config, create_store, detect_changes, format_changes
from alwpr_cli.workflows.setup import Setup, load_setup

logger = logging.getLogger(__name__)


def solve_points(
    config: Config,
    points_path: Path,
    study_path: Path,
    job: JobContext,
    observer: Observer,
    write_results: Callable[[StudyState, list[Run]], None],
) -> tuple[StudyState, list[Run]]:
    """Run each row of the table at `points_path`, and return the study and one run per row.

    The study at `study_path` is deleted once `write_results` has received the same two values.
    """
    retries = config.require_solver("solve").retries
    with load_setup(config, study_path, sampling=False) as setup, lock_study(study_path):
        rows = read_points(points_path, setup.inputs, for_surrogate=False)
        store = _resume_study(study_path, setup) or create_store(study_path, setup)
        runs = _find_or_add_runs(store, rows)
        if finished_count := sum(run.result is not None for run in runs):
            logger.info("Resuming: %d of %d runs are done.", finished_count, len(runs))
        dispatcher = setup.start_dispatcher(store, job, observer)
        with closing(dispatcher.executor):
            dispatcher.run_all(runs, retries)
        dispatcher.check_output_lengths()
        write_results(store.study, runs)
        store.delete_study()
        store.close()
        return store.study, runs


def _resume_study(path: Path, setup: Setup) -> StudyStore | None:
    if not path.exists():
        return None
    study = read_study(path)
    changes = detect_changes(study, setup)
    seed_changes = changes.seed if study.uses_seed else []
    if conflicts := changes.inputs + changes.solver + changes.readers + seed_changes:
        logger.info("%s", format_changes(path, conflicts))
        return None
    apply_config(study, setup)
    store = StudyStore(path, study)
    store.write_checkpoint()
    return store


def _find_or_add_runs(store: StudyStore, rows: FloatArray) -> list[Run]:
    """Return a distinct run for each of the (n, column_count) `rows`, reusing those with equal inputs."""
    runs_by_row: dict[bytes, deque[Run]] = defaultdict(deque)
    for run in store.study.runs:
        runs_by_row[run.row.tobytes()].append(run)
    matches = [queue.popleft() if (queue := runs_by_row.get(row.tobytes())) else None for row in rows]
    new_runs = iter(store.add_runs(rows[[run is None for run in matches]], "given"))
    return [run or next(new_runs) for run in matches]
