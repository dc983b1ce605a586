"""The arguments that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from alwpr_cli.errors import UsageError

if TYPE_CHECKING:
    from alwpr_cli.config import Config

ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="The YAML config.")]
StudyPath = Annotated[
    Path | None, typer.Argument(metavar="[STUDY]", help="The study. Default: the only one in this directory.")
]
StudyOption = Annotated[
    Path | None,
    typer.Option("--study", help="The study. Default: the config's name with .h5, in this directory."),
]
PointsPath = Annotated[
    Path, typer.Argument(metavar="POINTS", help="A table with a column per input, CSV or HDF5.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a key of the config, as in sampling.max_runs=800."
    ),
]
OutputPath = Annotated[
    Path | None, typer.Option("-o", "--output", help="A .csv, .json or .h5 file to write.")
]
KeepRuns = Annotated[
    bool, typer.Option("--keep-runs", help="Continue although the solver or the inputs changed.")
]
Fresh = Annotated[
    bool, typer.Option("--fresh", help="Start a new study; the old one is kept under another name.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def get_study_path(config: Path, study: Path | None) -> Path:
    """Return the path `study`, or by default the stem of `config` with .h5, in the current directory."""
    study = study or Path(f"{config.stem}.h5")
    _validate_file_path(study)
    return study


def find_study(study: Path | None) -> Path:
    """Return `study`, or else the only one in the current directory."""
    if study is not None:
        return study
    from alwpr_cli.study.checkpoint import is_study

    paths = sorted(path for path in Path().glob("*.h5") if is_study(path) and not path.name.startswith("."))
    if not paths:
        raise UsageError(
            "there is no study in this directory. Name one, or make one with 'uqrun fit CONFIG'."
        )
    if len(paths) > 1:
        raise UsageError(
            f"there are several studies in this directory. Name one of: {', '.join(map(str, paths))}"
        )
    return paths[0]


def validate_output_path(
    path: Path | None,
    study: Path,
    *sources: Path,
    config: Config | None = None,
    suffixes: tuple[str, ...] = (".csv", ".json", ".h5"),
) -> None:
    """Raise UsageError if the output `path` cannot be written, or is a file that must not be overwritten.

    Those are any study, the command's input files `sources`, and the files that `study` or `config` uses.
    """
    if path is None:
        return
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"{path}: the suffix picks the format. End the name in {' or '.join(suffixes)}.")
    _validate_file_path(path)
    if path.exists():
        from alwpr_cli.study.checkpoint import is_study
        from alwpr_cli.workflows.protected_files import require_unprotected

        if is_study(path) or any(source.exists() and path.samefile(source) for source in sources):
            raise UsageError(
                f"{path} is a study or an input of this command, and is not overwritten. Pick another name."
            )
        require_unprotected([path], study, config)


def _validate_file_path(path: Path) -> None:
    if path.is_dir():
        raise UsageError(f"{path} is a directory. Name a file.")
    if not path.parent.is_dir():
        raise UsageError(f"{path}: the directory {path.parent} does not exist. Make it first.")
