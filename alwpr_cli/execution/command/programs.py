"""Resolution of the program that a command starts with, so that a missing one is reported before any run."""

import os
import re
import shlex
import shutil
import subprocess
from itertools import takewhile
from pathlib import Path

from alwpr_cli.config import Config
from alwpr_cli.execution.command.run_directories import (
    MAX_CACHED_BYTES,
    RunDirectoryTemplate,
    is_contained_path,
)
from alwpr_cli.execution.digests import compute_file_digest

# For the solvers in the shipped examples.
_DEBIAN_PACKAGES = {
    "FreeFem++": "freefem++",
    "FreeFem++-nw": "freefem++",
    "ngspice": "ngspice",
    "ccx": "calculix-ccx",
}
_SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".pl", ".rb", ".jl", ".r", ".m", ".awk", ".tcl", ".js")
_LITERAL_WORD_PATTERN = re.compile(r"[^$`*?{}~=]+")


def resolve_programs(
    config: Config, command: str, directory_template: RunDirectoryTemplate, search_path: str
) -> dict[str, str]:
    """Verify that the program of `command` is on `search_path`, and add its scripts to `directory_template`.

    Returns the digests, by file name, of the user's programs that are run without being copied.
    """
    config_directory, digests = config.source.directory.absolute(), {}
    for index, word in enumerate(_split_first_command(command)):
        is_program, is_script = not index, word.lower().endswith(_SCRIPT_SUFFIXES)
        if not _LITERAL_WORD_PATTERN.fullmatch(word) or not (is_program or is_script):
            continue
        target, file = os.path.normpath(word), config_directory / word
        executable = shutil.which(word, path=search_path) if is_program and "/" not in word else None
        if executable and Path(executable).resolve() != file.resolve():
            continue  # an installed program
        is_listed = directory_template.has_target(target)
        if (executable or Path(word).is_absolute()) and file.is_file() and not is_listed:
            if is_script or file.is_relative_to(config_directory):
                digests[file.name] = compute_file_digest(file)
        elif is_contained_path(word) and (is_listed or file.is_file()):
            if not is_listed:
                directory_template.add_path(file, target, as_link=file.stat().st_size > MAX_CACHED_BYTES)
            if is_program:
                directory_template.make_executable(target)
        elif is_program and not _is_shell_builtin(word):
            raise config.make_error(_format_missing_program(word), "solver", "command")
    return digests


def find_script_directories(config: Config, text: str) -> list[Path]:
    """Return the directories of the scripts that `text` names by path, and those named from the config's."""
    config_directory = str(config.source.directory.absolute())
    # The config directory may contain any character, and may be quoted.
    for spelling in (shlex.quote(config_directory), config_directory):
        text = text.replace(spelling, "\0")
    directories = []
    for word in re.findall(r"[\0/][^\s:;|&<>()]*", re.sub("['\"]", "", text)):
        path = Path(word.replace("\0", config_directory))
        if word.lower().endswith(_SCRIPT_SUFFIXES) and path.is_file():
            directories.append(path.parent)
        elif word.startswith("\0/..") and path.exists():
            directories.append(path if path.is_dir() else path.parent)
    return directories


def _split_first_command(command: str) -> list[str]:
    """Return the words of the first simple command; none if it assigns a variable, which may be PATH."""
    lexer = shlex.shlex(
        command.strip().partition("\n")[0].removesuffix("\\"), posix=True, punctuation_chars=True
    )
    lexer.whitespace_split = True
    try:
        words = list(takewhile(lambda word: word.strip("();<>|&"), lexer))
    except ValueError:  # A quoted string continues on the next line.
        return []
    return [] if not words or "=" in words[0] else words


def _is_shell_builtin(word: str) -> bool:
    """Return whether `word` is a builtin or a keyword, such as `cd` or `for`."""
    query = ["/bin/sh", "-c", 'command -v "$0"', word]
    return (
        "/" not in word
        and not subprocess.run(query, capture_output=True, env={"PATH": "/nowhere"}).returncode
    )


def _format_missing_program(word: str) -> str:
    if word.startswith("../"):
        return f"each run has a separate directory. Write {{{{ config_folder }}}}/{shlex.quote(word)}."
    remedy = "Install it, or give its full path."
    if word in _DEBIAN_PACKAGES:
        remedy = f"Install it, on Debian or Ubuntu with 'sudo apt install {_DEBIAN_PACKAGES[word]}'."
    return f"the program '{word}' was not found. {remedy}"
