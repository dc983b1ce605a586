"""Observation, inside a worker, of the user's files that a solver reads and writes.

There are two sources. An audit hook (PEP 578) reports exactly what Python code in the worker opens. inotify
covers subprocesses and compiled code, but does not identify the process. Its events are therefore attributed
to the solver only if the solver's code names the file, or if they recur in every call.
"""

# Paths are plain strings, since Path objects would add to the cost of every call and every `open`.
# ruff: noqa: PTH100, PTH110, PTH113, PTH119, PTH120

import importlib.util
import os
import re
import sys
import time
from collections import deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from alwpr_cli.execution.digests import MISSING, FileSignature, compute_dependency_digest, get_file_signature
from alwpr_cli.execution.workers.inotify import IN_CLOSE_NOWRITE, IN_CLOSE_WRITE, AccessWatcher

# The report on a file that was only read is its digest. Any other report is "ACCESS:DIGEST" or "ACCESS:".
WRITTEN = "written"  # created during a call, or written according to the audit hook
OVERWRITTEN = "overwritten"  # changed without being read, by an unknown process
MODIFIED = "modified"  # read and changed in the same call, by an unknown process

# Bounds the start-up time and the inotify watches of a worker whose config is in a home directory.
MAX_SCANNED_ENTRY_COUNT = 10_000
MAX_WATCH_COUNT = 1000
# Each takes a watch. For other files, opening to append cannot be told from opening to read and write.
MAX_READ_WATCH_COUNT = 100
# Scripts and input decks are shorter. A longer file is data, and is not searched for file names.
MAX_SEARCHED_BYTES = 200_000

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[2]
# An upgrade of a library or of uqrun, including its plugins in a source checkout, is no change of the solver.
_INSTALLED_DIRECTORIES = (
    *("/usr", "/opt", "/etc", "/var", "/proc", "/sys", "/dev"),
    *(sys.prefix, sys.base_prefix, Path(os.__file__).parent),
    *(_PACKAGE_DIRECTORY, _PACKAGE_DIRECTORY.parent / "solvers"),
)
# Hidden, work, package and cache directories; then caches and logs.
_IGNORED_PATTERN = re.compile(
    r"/(\.[^/.][^/]*|[^/]*\.work|[^/]*-packages|node_modules|[^/]*cache_*)/|cache(\.(?!py$|sh$)\w+)?$|\.log$",
    re.IGNORECASE,
)
_WORD_PATTERN = re.compile(r"\w[\w.+-]*")
_IMPORT_PATTERN = re.compile(r"(?:\bimport|\bfrom|\s-m)[ (](.*)")


class TrackingScope(NamedTuple):
    roots: list[str]  # the real paths of the observed directories; reports are relative to the first
    ignored_paths: list[str]  # files and directories that are never dependencies
    mentioned_names: set[str]  # the file names in the command, its templates and its scripts
    reader_names: Collection[str]  # output readers, which other workers load during calls
    min_recurrence_count: int  # the number of calls in which a file must be opened if nothing names it


def extract_file_names(text: str) -> set[str]:
    """Return the words of `text` that could be file names, and `NAME.py` for each imported module."""
    modules = re.findall(r"\w+", " ".join(_IMPORT_PATTERN.findall(text)))
    return {*_WORD_PATTERN.findall(text), *(f"{module}.py" for module in modules)}


def read_file_names(paths: Iterable[Path]) -> set[str]:
    """Return the file names that the small regular files among `paths` mention."""
    names: set[str] = set()
    for path in paths:
        with suppress(OSError):
            if path.is_file() and path.stat().st_size <= MAX_SEARCHED_BYTES:
                names |= extract_file_names(path.read_text(errors="replace"))
    return names


class DependencyTracker:
    """Observes the calls of one worker. The loading of the solver counts as part of the first call."""

    def __init__(self, scope: TrackingScope) -> None:
        self._scope = scope
        installed = [os.path.realpath(path) for path in _INSTALLED_DIRECTORIES]
        excluded = [path for path in installed if not Path(scope.roots[0]).is_relative_to(path)]
        self._ignored_prefixes = tuple(f"{path}/" for path in (*excluded, *scope.ignored_paths))
        self._resolve_path = cache(self._find_tracked_path)
        self._watcher = AccessWatcher()
        self._scanned_directories: set[str] = set()  # those whose files are all in `_initial_signatures`
        self._signatures = self._scan_roots()
        self._initial_signatures = dict(self._signatures)
        for path in sorted(self._signatures, key=self._is_mentioned, reverse=True)[:MAX_READ_WATCH_COUNT]:
            self._watcher.watch_first_read(path)
        self._start_time_ns = time.time_ns()
        self._reports: dict[str, str] = {}  # cumulative, since a Python solver can hold a file in memory
        self._opened_paths: set[str] = set()  # in this call, according to the audit hook
        self._written_paths: set[str] = set()  # likewise
        self._module_paths: set[str] = set()  # digested when they are opened
        self._output_paths: set[str] = set()
        self._recurring_paths: set[str] = set()
        self._call_count = 0
        self._is_inspecting = False

    def start_call(self) -> None:
        """Discard the accesses since the last call, which cannot be this solver's."""
        for path in self._watcher.read_accesses() if self._call_count else ():
            self._signatures[path] = get_file_signature(path)

    def finish_call(self) -> dict[str, str]:
        """Return the report on each file, by its path relative to the config directory."""
        self._is_inspecting = True
        events = self._watcher.read_accesses().items()
        accesses = {path: mask for raw_path, mask in events if (path := self._resolve_path(raw_path))}
        accesses |= {path: accesses.get(path, 0) | IN_CLOSE_NOWRITE for path in self._opened_paths}
        self._recurring_paths = self._recurring_paths & accesses.keys() if self._call_count else set(accesses)
        self._call_count += 1
        self._output_paths |= self._written_paths
        writes = dict.fromkeys(filter(os.path.isfile, self._written_paths), f"{WRITTEN}:")
        candidates = accesses.keys() - self._module_paths - self._output_paths
        # Each dependency can name further ones.
        while attributed := set(filter(self._is_attributed, candidates)):
            candidates -= attributed
            for path in attributed:
                if access := self._inspect_file(path, accesses[path]):
                    writes[path] = f"{access}:"
        for path in writes:
            self._reports.pop(path, None)
        for path in self._reports.keys() - self._module_paths:
            if not os.path.exists(path):
                self._reports[path] = MISSING
        self._opened_paths, self._written_paths, self._is_inspecting = set(), set(), False
        return {self._get_name(path): report for path, report in (self._reports | writes).items()}

    def handle_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Record an `open` event. Pass this method to `sys.addaudithook`."""
        if event != "open" or self._is_inspecting or isinstance(arguments[0], int):
            return
        with suppress(OSError, ValueError):
            raw_path = os.path.abspath(os.fsdecode(arguments[0]))
            if not (path := self._resolve_path(raw_path)):
                return
            if arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND):
                self._written_paths.add(path)
            elif not path.endswith(".py"):
                self._opened_paths.add(path)
            elif path not in self._output_paths and os.path.isfile(path):
                self._module_paths.add(path)
                # A warning or a traceback reads source lines, even those of the script that calls the API.
                if sys._getframe(1).f_globals.get("__name__") != "tokenize":
                    self._is_inspecting = True
                    self._reports[path] = self._read_dependency(path)
                    self._is_inspecting = False

    def _is_mentioned(self, path: str) -> bool:
        name = os.path.basename(path.replace("/__init__.py", ".py"))
        return self._scope.mentioned_names.issuperset(_WORD_PATTERN.findall(name))

    def _is_attributed(self, path: str) -> bool:
        return (
            self._is_mentioned(path)
            or path in self._opened_paths
            or path in self._reports
            or (
                path in self._recurring_paths
                and self._call_count >= self._scope.min_recurrence_count
                and os.path.basename(path) not in self._scope.reader_names
                and get_file_signature(path) == self._initial_signatures.get(path)
            )
        )

    def _inspect_file(self, path: str, mask: int) -> str | None:
        """Update the report on a file with the events `mask`, or return the access if it is an output."""
        previous, signature = self._signatures.get(path), get_file_signature(path)
        self._signatures[path] = signature
        if signature is None:
            return None
        is_listed = os.path.dirname(path) in self._scanned_directories
        if previous is None and (is_listed or signature.ctime_ns >= self._start_time_ns):
            return WRITTEN
        is_original = signature == self._initial_signatures.get(path, None if is_listed else signature)
        # Coarse timestamps can hide a second write. A write handle alone is no change: databases use one.
        is_changed = previous not in (None, signature) or (mask & IN_CLOSE_WRITE and not is_original)
        # Databases and Fortran programs read through a write handle. A log that is appended to is not read.
        if mask & IN_CLOSE_NOWRITE or (is_original and signature.size and not self._watcher.is_unread(path)):
            digest = self._read_dependency(path)
            self._reports[path] = f"{MODIFIED}:{digest}" if is_changed else digest
            return None
        return OVERWRITTEN if is_changed else None

    def _read_dependency(self, path: str) -> str:
        if path not in self._reports:
            self._scope.mentioned_names.update(read_file_names([Path(path)]))
        return compute_dependency_digest(path)

    def _get_name(self, path: str) -> str:
        prefix = f"{self._scope.roots[0]}/"
        return path.removeprefix(prefix) if path.startswith(prefix) else os.path.relpath(path, prefix)

    def _find_tracked_path(self, path: str) -> str | None:
        """Return the dependency that an access to `path` implies, or None if the file is not the user's."""
        if path.endswith(".pyc"):  # An import reads valid bytecode instead of the source.
            with suppress(ValueError):
                path = importlib.util.source_from_cache(path)
        for candidate in (path, os.path.realpath(path)):
            for root in self._scope.roots:
                if candidate.startswith(f"{root}/"):
                    return None if self._is_ignored(candidate, root) else candidate
        return path if path.endswith(".py") and not self._is_ignored(os.path.realpath(path), "") else None

    def _is_ignored(self, path: str, root: str) -> bool:
        return f"{path}/".startswith(self._ignored_prefixes) or bool(_IGNORED_PATTERN.search(path, len(root)))

    def _scan_roots(self) -> dict[str, FileSignature | None]:
        """Watch the roots breadth-first, and return the signatures of their files."""
        signatures: dict[str, FileSignature | None] = {}
        queue = deque((root, root) for root in self._scope.roots if not self._is_ignored(root, root))
        for _ in range(MAX_WATCH_COUNT):
            if not queue:
                break
            directory, root = queue.popleft()
            if any(os.path.exists(f"{directory}/{name}") for name in ("pyvenv.cfg", "conda-meta")):
                continue
            self._watcher.add_watch(directory)
            with suppress(OSError), os.scandir(directory) as entries:
                for entry in islice(entries, max(0, MAX_SCANNED_ENTRY_COUNT - len(signatures))):
                    if not entry.is_dir():
                        signatures[entry.path] = get_file_signature(entry.path)
                        if entry.is_symlink():
                            self._watcher.add_watch(entry.path)
                    elif entry.name == "__pycache__":
                        self._watcher.add_watch(entry.path)
                    elif not self._is_ignored(f"{entry.path}/", root):
                        queue.append((entry.path, root))
                if next(entries, None) is None:
                    self._scanned_directories.add(directory)
        return signatures
