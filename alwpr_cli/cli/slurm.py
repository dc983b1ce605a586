"""`uqrun slurm`, and the hidden command that its script calls."""

import shlex
import sys
import zlib
from pathlib import Path
from typing import Annotated

import typer

from alwpr_cli.cli.arguments import ConfigPath, Overrides, StudyOption, get_study_path
from alwpr_cli.errors import UsageError


def slurm(
    config_path: ConfigPath,
    submit: Annotated[bool, typer.Option("--submit", help="Submit the script with sbatch.")] = False,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="The script. Default: the study's name with .sbatch."),
    ] = None,
    study: StudyOption = None,
    overrides: Overrides = None,
    resubmit: Annotated[Path | None, typer.Option(hidden=True, help="Submit this script unchanged.")] = None,
) -> None:
    """Write a batch script that requeues itself until the study is done."""
    from alwpr_cli.config import load_config
    from alwpr_cli.execution.cluster.slurm import submit_script
    from alwpr_cli.execution.cluster.slurm_script import format_batch_script
    from alwpr_cli.io.files import write_atomically

    if resubmit:
        print(submit_script(resubmit), end="")
        return
    config, study_path = load_config(config_path, overrides or []), get_study_path(config_path, study)
    config.require_budget()
    if config.execution.job_arrays:
        message = "with job arrays, 'uqrun fit' submits the jobs itself. Run that on a login node."
        raise config.make_error(message, "execution", "job_arrays")
    output = output or Path(f"{study_path.stem}.sbatch")
    if output.exists() and not (output.is_file() and _has_valid_checksum(output.read_bytes())):
        raise UsageError(
            f"{output} was not written by uqrun or was edited, so it is not overwritten. "
            "Submit it with sbatch, delete it, or choose another name with -o."
        )
    if output.exists():
        from alwpr_cli.workflows.protected_files import require_unprotected

        require_unprotected([output], study_path, config)
    script = _add_header(format_batch_script(config, study_path, overrides or []).encode())
    with write_atomically(output) as file:
        file.write(script)
    if submit:
        print(submit_script(output), end="")
        suggestion = f"Follow the study with: uqrun status {shlex.quote(str(study_path))}"
    else:
        print(script.decode(), end="")
        suggestion = f"Add --submit, or submit it with: sbatch {shlex.quote(str(output))}"
    print(f"Wrote {output}. {suggestion}", file=sys.stderr)


def _add_header(body: bytes) -> bytes:
    return b"#!/bin/bash\n# Written by 'uqrun slurm' (checksum %08x).\n%b" % (zlib.crc32(body), body)


def _has_valid_checksum(script: bytes) -> bool:
    return script == _add_header(script.split(b"\n", 2)[-1])


def finished_runs(study: Path) -> None:
    """Print the number of finished solver calls in a study, which increases only with progress."""
    from alwpr_cli.study.store import read_study

    runs = read_study(study, with_model=False).runs if study.exists() else []
    print(sum(run.attempt + (run.result is not None) for run in runs))
