"""A study's files: NAME.h5, and the work directory NAME.work with the journal and the run directories."""

import itertools
import logging
import threading
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.runs import Result
from alwpr_cli.errors import UqrunError, UsageError
from alwpr_cli.io.files import make_write_error
from alwpr_cli.study.checkpoint import read_checkpoint, write_checkpoint
from alwpr_cli.study.journal import Journal, read_journal
from alwpr_cli.study.migrations import migrate_event
from alwpr_cli.study.state import JournalEvent, Origin, Run, StudyState, Update, encode_update

logger = logging.getLogger(__name__)


def get_work_directory(path: Path) -> Path:
    """Return the work directory of the study at `path`."""
    path = path.resolve()
    return path.with_name(path.name.removesuffix(".h5") + ".work")


def get_runs_directory(path: Path) -> Path:
    """Return the directory for the solver's files of the study at `path`."""
    return get_work_directory(path) / "runs"


def _get_journal_path(path: Path, study: StudyState) -> Path:
    return get_work_directory(path) / f"{study.journal_id}.journal"


def read_study(path: Path, with_model: bool = True) -> StudyState:
    """Read the checkpoint at `path` and replay its journal. It is safe during a fit, and writes nothing.

    Without `with_model`, the stored surrogate is skipped, and the result's `model` is None.
    """
    if not path.is_file():
        raise UsageError(f"{path}: no such study. Check the path, or make one with 'uqrun fit CONFIG'.")
    # Read the journal first: a checkpoint that is written in between contains all of its events.
    journals = {file.stem: read_journal(file) for file in get_work_directory(path).glob("*.journal")}
    study = read_checkpoint(path, with_model)
    if study.journal_id in journals or _get_journal_path(path, study).exists():
        study.is_journal_missing = False
    if study.is_journal_missing:
        logger.warning(
            f"{path}: runs that finished after its last checkpoint are missing, since its journal "
            f"{_get_journal_path(path, study)} does not exist. Copy the .work directory along with the study."
        )
        # If this copy is resumed, it diverges from that journal, which must then never be replayed on it.
        study.journal_id = uuid.uuid5(uuid.NAMESPACE_OID, study.journal_id).hex
    for event_number, event in journals.get(study.journal_id, []):
        if event_number > study.event_count + 1:
            remedy = f"Restore the newer file, or move {get_work_directory(path)} away."
            raise UqrunError(f"{path} is older than the checkpoint that its journal continues. {remedy}")
        if event_number > study.event_count:
            study.apply_event(migrate_event(event))
    return study


def rename_to_backup(path: Path) -> Path | None:
    """Rename a study's files to NAME.1.h5 and NAME.1.work, or the next free number; return the new path."""
    path = path.resolve()
    if not path.exists() and not get_work_directory(path).exists():
        return None
    candidates = (path.with_name(f"{path.name.removesuffix('.h5')}.{n}.h5") for n in itertools.count(1))
    backup = next(name for name in candidates if not name.exists() and not get_work_directory(name).exists())
    for source, target in ((path, backup), (get_work_directory(path), get_work_directory(backup))):
        with suppress(FileNotFoundError):
            source.rename(target)
    return backup if backup.exists() else get_work_directory(backup)


class StudyStore:
    """Change a study in memory and on disk together, from any thread. The caller holds `lock_study`."""

    def __init__(self, path: Path, study: StudyState) -> None:
        self.path, self.study = path, study
        self.lock = threading.RLock()  # held while the study changes
        self._journal: Journal | None = None
        self._journal_path = _get_journal_path(path, study)

    def add_runs(
        self,
        rows: FloatArray,
        origin: Origin,
        fidelities: Iterable[int] | None = None,
        costs: Iterable[float] | None = None,
    ) -> list[Run]:
        """Append and return pending runs.

        Args:
            rows: The inputs, of shape (run_count, column_count).
            origin: The origin of all these runs.
            fidelities: `Run.fidelity` for each row, in a study with fidelity levels.
            costs: `Run.cost` for each row; by default 1.
        """
        payload: dict[str, Any] = {"origin": origin}
        if fidelities is not None:
            payload["fidelity"] = [*map(int, fidelities)]
        if costs is not None:
            payload["cost"] = [*map(float, costs)]
        self._record_event(JournalEvent("add", payload, {"rows": rows}))
        return self.study.runs[len(self.study.runs) - len(rows) :]

    def record_result(self, run: Run, result: Result, cost: float | None = None) -> None:
        """Set the result of `run` and its measured `cost`, if any; add its dependencies to the study's."""
        result = self.study.redact_result(result)
        payload = {
            "run": run.number,
            "failure": result.failure,
            "details": result.details,
            "seconds": result.seconds,
        }
        if cost is not None:
            payload["cost"] = float(cost)
        known_names = self.study.dependencies
        if new := {name: digest for name, digest in result.dependencies.items() if name not in known_names}:
            payload["dependencies"] = new
        self._record_event(JournalEvent("result", payload, {} if result.failure else result.values))

    def record_retry(self, runs: list[Run], charged: bool) -> None:
        """Make failed `runs` pending again. If `charged`, their new calls count against `max_runs`."""
        payload = {"runs": [run.number for run in runs], "charged": int(charged)}
        self._record_event(JournalEvent("retry", payload))

    def record_update(self, update: Update) -> None:
        """Append `update` to the study's history."""
        self._record_event(JournalEvent("update", encode_update(update)))

    def record_stop(self, reason: str) -> None:
        """Set the stop reason; "" means that a fit has started."""
        self._record_event(JournalEvent("stop", {"reason": reason}))

    def write_checkpoint(self) -> None:
        """Write the whole study to the HDF5 file. Empty the journal during a fit, and otherwise delete it."""
        with self.lock:
            self._write_checkpoint(has_journal=self._journal is not None and not self.study.stop)

    def delete_study(self) -> None:
        """Delete the HDF5 file and the journal, but no run directory."""
        self.path.unlink()
        self._close_journal()
        self._journal_path.unlink(missing_ok=True)

    def close(self) -> None:
        """Move any journal into the HDF5 file, and remove the work directory if it is then empty.

        No solver may be running.
        """
        if self._journal:
            with self.lock, suppress(UqrunError):  # on a full disk, the journal keeps the runs
                self._write_checkpoint(has_journal=False)
        runs_directory = get_runs_directory(self.path)
        for directory in (*runs_directory.glob(".*"), runs_directory, runs_directory.parent):
            with suppress(OSError):
                directory.rmdir()

    def _record_event(self, event: JournalEvent) -> None:
        with self.lock:
            # The HDF5 file must say that a journal continues it, and an old journal may end in a torn record.
            if self._journal is None:
                self._write_checkpoint(has_journal=True)
            assert self._journal
            self.study.apply_event(event)
            self._journal.append_event(self.study.event_count, event)

    def _write_checkpoint(self, has_journal: bool) -> None:
        """Write the HDF5 file. A kill at any point leaves a journal if the file says that it has one."""
        if has_journal:
            try:
                self._journal_path.parent.mkdir(exist_ok=True)
                self._journal_path.touch()
            except OSError as error:
                raise make_write_error(self._journal_path, error) from None
        write_checkpoint(self.path, self.study, has_journal)
        self.study.is_journal_missing = False
        self._close_journal()
        if has_journal:
            self._journal = Journal(self._journal_path)
        else:
            self._journal_path.unlink(missing_ok=True)

    def _close_journal(self) -> None:
        if self._journal:
            self._journal.close()
        self._journal = None
