"""The user's files that a config names or a solver reads, which no command may overwrite."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from alwpr_cli.config import Config, load_config
from alwpr_cli.config.solver import CommandSection, PythonSection
from alwpr_cli.errors import UqrunError, UsageError
from alwpr_cli.execution.dependencies import OUTPUT_PREFIX
from alwpr_cli.study.state import StudyState
from alwpr_cli.study.store import read_study

# A word of a shell command, and whether it follows `{{ config_folder }}/`.
_COMMAND_WORD_PATTERN = re.compile(r"""(config_folder\s*\}\}["']?/["']?)?([^\s"';|&<>(){}=]+)""")
# In a command, such a relative path is a file in the run directory, whose name an exported result may share.
_RESULT_SUFFIXES = (".csv", ".json", ".h5", ".html", ".htm", ".png", ".svg")


def require_unprotected(outputs: Iterable[Path], study_path: Path, config: Config | None = None) -> None:
    """Raise UsageError if one of `outputs` is a file that `config` or the study at `study_path` depends on.

    Files are compared by inode, so symbolic and hard links are detected. The study need not exist.
    """
    if not (outputs_by_inode := {_get_inode(path): path for path in outputs if path.is_file()}):
        return
    paths = [config.source.path, *_iterate_named_paths(config, config.source.directory)] if config else []
    with suppress(UqrunError):  # The command itself reports a missing or damaged study.
        paths += _iterate_study_paths(read_study(study_path, with_model=False), study_path, config)
    visited: set[tuple[int, int]] = set()
    while paths:
        path = paths.pop()
        with suppress(OSError, ValueError):
            if output := outputs_by_inode.get(inode := _get_inode(path)):
                name = os.path.relpath(path)
                alias = "" if name == os.path.relpath(output) else f" as {name}"
                cause = f"the config or its solver uses it{alias}"
                raise UsageError(f"{output} is not overwritten, since {cause}. Choose another name.")
            if inode not in visited and path.is_dir():
                visited.add(inode)
                paths += path.iterdir()


def _get_inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _iterate_study_paths(study: StudyState, study_path: Path, config: Config | None) -> Iterator[Path]:
    """Yield the paths that the stored config names, its current version names, or the solver has read."""
    config_path = study_path.resolve().parent / (study.config_path or f"{study_path.stem}.yaml")
    config_paths = [config_path]
    if not (study.config_path and config_path.is_file()):  # The study has format 1, or was moved.
        config_paths += [study_path.parent / config_path.name, Path(config_path.name)]
    if config:
        config_paths.append(config.source.path)
    for path in config_paths:
        yield path
        yield from _iterate_named_paths(study.config, path.parent)
        yield from (
            path.parent / name
            for name in study.dependencies
            if OUTPUT_PREFIX + name not in study.dependencies
        )
        with suppress(UsageError):
            yield from _iterate_named_paths(load_config(path), path.parent)


def _iterate_named_paths(config: Config, directory: Path) -> Iterator[Path]:
    """Yield the files and directories that `config` names, if it is in `directory`."""
    names = [*config.data, *(entry.field.points for entry in config.inputs.values() if entry.field)]
    names += [entry.measurements.file for entry in config.inputs.values() if entry.measurements]
    names += [config.calibrate.measurements] if config.calibrate else []
    outputs = config.outputs.values() if isinstance(config.outputs, dict) else ()
    functions = [output.python for output in outputs if output.python]
    match solver := config.solver:
        case PythonSection():
            functions.append(solver.python)
        case CommandSection():
            entries = (*solver.templates, *solver.files, *solver.links)
            names += [entry if isinstance(entry, str) else entry.source for entry in entries]
            for text in (solver.command, *solver.environment.values()):
                names += [
                    word
                    for prefix, word in _COMMAND_WORD_PATTERN.findall(text)
                    if (prefix or word.startswith("/") or not word.endswith(_RESULT_SUFFIXES))
                    and (directory / word).is_file()
                ]
    for module in (function.rpartition(":")[0] for function in functions):
        names.append(module if module.endswith(".py") else f"{module.replace('.', '/')}.py")
    return (directory / os.path.expanduser(name) for name in names)  # noqa: PTH111
