"""`uqrun init`"""

import re
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from alwpr_cli.errors import UqrunError, UsageError, suggest_name

# A shipped config may reference a file in another package directory. Both are copied to one directory.
_PARENT_PATH_PATTERN = re.compile(r"\.\./[\w/]+/([\w.]+)")


def init(
    example: Annotated[str, typer.Argument(help="The example to write.")] = "python",
    list_examples: Annotated[bool, typer.Option("--list", help="List the examples instead.")] = False,
) -> None:
    """Write an example config and its files into the current directory."""
    examples = _find_examples()
    if list_examples:
        for name, config in examples.items():
            title = config.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ").partition(". ")[0]
            print(f"{name:<24}{title}")
        return
    if (config := examples.get(example.removesuffix(".yaml"), Path())) == Path():
        raise UsageError(
            f"no example '{example}'. {suggest_name(example, examples)} See 'uqrun init --list'."
        )
    files = _read_example_files(config)
    if existing := [name for name in files if Path(name).exists() or Path(name).is_symlink()]:
        raise UsageError(
            f"this directory already has {', '.join(existing)}. Move the files, or use an empty directory."
        )
    for name, data in files.items():
        try:
            with Path(name).open("xb") as file:
                file.write(data)
        except OSError as error:
            raise UqrunError(f"{name}: {error.strerror}. Use a writable directory.") from None
    print(f"Wrote {', '.join(files)}. Next: uqrun fit {shlex.quote(config.name)}", file=sys.stderr)


def _find_examples() -> dict[str, Path]:
    """Return the config path of each example, by name."""
    from alwpr_cli import configs

    directory = Path(configs.__file__).parent
    solver_examples = {config.parent.name: config for config in sorted(directory.glob("examples/*/*.yaml"))}
    return solver_examples | {config.stem: config for config in sorted(directory.glob("*.yaml"))}


def _read_example_files(config: Path) -> dict[str, bytes]:
    """Return the contents of `config` and of the shipped files that it references, by file name."""
    text = config.read_text(encoding="utf-8")
    settings = re.sub(r"#.*", "", text)
    paths = [path for path in sorted(config.parent.iterdir()) if path.is_file() and path.name in settings]
    paths += [config.parent / match[0] for match in _PARENT_PATH_PATTERN.finditer(settings)]
    files = {config.name: _PARENT_PATH_PATTERN.sub(r"\1", text).encode()}
    return files | {path.name: path.read_bytes() for path in paths}
