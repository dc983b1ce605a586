"""Creation and pruning of run directories."""

# Paths that each run needs are plain strings: Path objects would add a tenth to the cost of a fast run.
# ruff: noqa: PTH102, PTH207, PTH211

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from typing import Any

from alwpr_cli.config import Config
from alwpr_cli.config.section import KeyPath
from alwpr_cli.config.solver import CommandSection
from alwpr_cli.errors import UqrunError
from alwpr_cli.execution.command.templates import Template, TemplateCompiler
from alwpr_cli.execution.digests import FileSignature, compute_digest, compute_file_digest, get_file_signature
from alwpr_cli.execution.workers.worker import write_all
from alwpr_cli.execution.workers.worker_command import STREAM_FILE_NAMES

# Far above any hand-written input deck. A mesh belongs under `files`, where it is not parsed.
MAX_TEMPLATE_BYTES = 50_000_000
# Files up to this size are read once, so editing them cannot affect a running fit.
MAX_CACHED_BYTES = 1_000_000
# Marks a run directory from which uqrun has deleted files.
PRUNED_MARKER_NAME = ".pruned"


def _list_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = (parent / name for parent, _, names in path.walk(follow_symlinks=True) for name in names)
    return sorted(file for file in files if "__pycache__" not in file.parts and file.is_file())


def _get_signatures(path: Path) -> dict[str, FileSignature | None]:
    return {file: get_file_signature(file) for file in map(str, _list_files(path))}


@dataclass(frozen=True)
class _UncachedFile:
    path: Path
    mtime_ns: int


class RunDirectoryTemplate:
    """The templates, copies and links of every run directory, by target: their relative path in it."""

    def __init__(
        self, config: Config, section: CommandSection, compiler: TemplateCompiler, runs_directory: Path
    ) -> None:
        self._config, self._runs_directory = config, runs_directory.resolve()
        self.digests: dict[str, str] = {}
        self.sources: list[Path] = []  # the listed files and directories
        # The target, the source and the files' signatures of each link.
        self.linked_trees: list[tuple[str, Path, dict[str, FileSignature | None]]] = []
        self._templates: dict[str, Template] = {}
        self._copies: dict[str, bytes | _UncachedFile] = {}
        self._links: dict[str, str] = {}
        self._modes: dict[str, int] = {}
        self._directories: set[str] = set()
        targets: list[str] = []
        for kind in ("templates", "files", "links"):
            for source, target, keys in self._resolve_entries(section, kind):
                if target in targets or target in STREAM_FILE_NAMES:
                    remedy = "List it once, or rename it with {source: FILE, target: NAME}."
                    raise config.make_error(f"the run directory already has a '{target}'. {remedy}", *keys)
                targets.append(target)
                try:
                    if kind == "templates":
                        self._add_template(source, target, keys, compiler)
                    else:
                        self.add_path(source, target, as_link=kind == "links")
                except OSError as error:
                    raise config.make_error(
                        f"{error.filename}: {error.strerror}. Name a readable file.", *keys
                    ) from None
        # A command may refer to `decks/rc.cir` by that path or by its base name.
        for target in targets:
            if not self.has_target(name := Path(target).name) and name not in STREAM_FILE_NAMES:
                self._links[name] = target

    def has_target(self, target: str) -> bool:
        return target in {*self._templates, *self._directories, *self._links} or self.is_static(target)

    def is_static(self, target: str) -> bool:
        """Return whether every run gets the same file at `target`."""
        links = [self._links.get(str(path)) for path in (target, *Path(target).parents)]
        return target in self._copies or any(link and link not in self._templates for link in links)

    def add_path(self, source: Path, target: str, as_link: bool = False) -> None:
        """Add the file or directory `source` verbatim. A template inside the directory stays a template."""
        self.sources.append(source)
        if as_link:
            self._links[target] = str(source.absolute())
            self.linked_trees.append((target, source, _get_signatures(source)))
        elif source.is_dir():
            self._directories.add(target)
        self._add_parent_directories(target)
        for file in _list_files(source):
            file_target = str(target / file.relative_to(source))
            if file_target in self._templates:
                if as_link:
                    raise self._config.make_error(
                        f"'{target}' contains a template. List it under files.", "solver", "links"
                    )
                continue
            self.digests[file_target] = compute_file_digest(file)
            if not as_link:
                stat = file.stat()
                is_cached = stat.st_size <= MAX_CACHED_BYTES
                content = file.read_bytes() if is_cached else _UncachedFile(file, stat.st_mtime_ns)
                self._copies[file_target] = content
                self._register_file(file_target, file)

    def find_modified_links(self) -> Iterator[str]:
        """Yield the paths of the linked files that were changed, created or deleted since start-up."""
        for target, source, signatures in self.linked_trees:
            current = _get_signatures(source)
            for file in sorted({file for file, _ in signatures.items() ^ current.items()}):
                expected = self.digests.get(str(target / Path(file).relative_to(source)))
                if current.get(file) and compute_file_digest(Path(file)) == expected:
                    signatures[file] = current[file]  # Only its metadata changed.
                else:
                    yield file

    def make_executable(self, target: str) -> None:
        """Make the file at `target` executable, even a script with CRLF line endings."""
        target = self._links.get(target, target)
        self._modes[target] = 0o777
        script = self._copies.get(target)
        if isinstance(script, bytes) and re.match(rb"#!.*\r\n", script):
            self._copies[target] = script.replace(b"\r\n", b"\n")

    def create_directory(self, directory: str, variables: Mapping[str, Any]) -> None:
        """Create `directory`, replacing any left by an unfinished call. `variables` fill the templates."""
        try:
            os.mkdir(directory)
        except FileExistsError:
            remove_directory(Path(directory))
            os.mkdir(directory)
        for target in sorted(self._directories):
            os.mkdir(f"{directory}/{target}")
        for target, render_template in self._templates.items():
            data = render_template(variables).encode(errors="surrogateescape")
            write_file(f"{directory}/{target}", data, self._modes[target])
        for target, copy in self._copies.items():
            if isinstance(copy, bytes):
                write_file(f"{directory}/{target}", copy, self._modes[target])
                continue
            shutil.copy(copy.path, f"{directory}/{target}")
            if copy.path.stat().st_mtime_ns != copy.mtime_ns:
                raise UqrunError(f"{copy.path} changed while uqrun ran. Restore it, or start a new study.")
        for target, source in self._links.items():
            os.symlink(source, f"{directory}/{target}")

    def _resolve_entries(self, section: CommandSection, kind: str) -> Iterator[tuple[Path, str, KeyPath]]:
        """Yield the source, the target and the key path of each file under the config key `kind`."""
        root = self._config.source.directory
        for index, entry in enumerate(getattr(section, kind)):
            keys = ("solver", kind, index)
            if isinstance(entry, str):
                matches = [] if (root / entry).exists() else sorted(glob(entry, root_dir=root))
                pairs = [
                    (name, name if is_contained_path(name) else Path(name).name)
                    for name in matches or [entry]
                ]
            else:
                pairs = [(entry.source, entry.target)]
            for name, target in pairs:
                source = self._config.resolve_path(name, *keys)
                if self._runs_directory.is_relative_to(source.resolve()):
                    raise self._config.make_error(
                        f"'{name}' contains the run directories. List its files instead.", *keys
                    )
                if not is_contained_path(target):
                    raise self._config.make_error(
                        f"'{target}' is not inside the run directory. Use a plain name.", *keys
                    )
                yield source, os.path.normpath(target), keys

    def _add_template(self, source: Path, target: str, keys: KeyPath, compiler: TemplateCompiler) -> None:
        if source.stat().st_size > MAX_TEMPLATE_BYTES:
            remedy = "Move its fixed part to a file that it includes, and list that under files."
            raise self._config.make_error(
                f"a template has at most {MAX_TEMPLATE_BYTES // 10**6} MB. {remedy}", *keys
            )
        text = source.read_text(encoding="utf-8-sig", errors="surrogateescape")
        if "\0" in text:
            raise self._config.make_error(
                f"{source} is not UTF-8 text. Save it as UTF-8, or list it under files.", *keys
            )
        self.sources.append(source)
        self._templates[target] = compiler.compile_template(text, keys, source.name)
        self.digests[target] = compute_digest(text.encode(errors="surrogateescape"))
        self._register_file(target, source)

    def _register_file(self, target: str, source: Path) -> None:
        with source.open("rb") as stream:
            has_shebang = stream.read(2) == b"#!"
        self._modes[target] = 0o777 if has_shebang or os.access(source, os.X_OK) else 0o666
        self._add_parent_directories(target)

    def _add_parent_directories(self, target: str) -> None:
        self._directories.update(map(str, Path(target).parents[:-1]))


def is_contained_path(path: str) -> bool:
    """Return whether `path` is relative, and stays below the directory that it is relative to."""
    return os.path.normpath(path).split("/")[0] not in ("", ".", "..", "~")


def write_file(path: str, data: bytes, mode: int = 0o666) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
    try:
        write_all(descriptor, data)
    finally:
        os.close(descriptor)


def remove_directory(directory: Path) -> None:
    """Delete `directory` recursively, even where a solver has removed permissions from subdirectories."""
    try:
        shutil.rmtree(directory)
    except PermissionError:
        directory.chmod(0o700)
        for parent, subdirectory_names, _ in directory.walk():
            for name in subdirectory_names:
                (parent / name).chmod(0o700)
        shutil.rmtree(directory)


def prune_directory(directory: Path, kept_paths: Collection[str]) -> None:
    """Delete the entries of `directory` other than `kept_paths` and the directories that contain them."""
    kept_names = {Path(path).parts[0] for path in kept_paths}
    for path in directory.iterdir():
        if path.name not in kept_names:
            if path.is_dir(follow_symlinks=False):
                remove_directory(path)
            else:
                path.unlink()
    (directory / PRUNED_MARKER_NAME).touch()
