"""The batch script of `uqrun slurm`, which requeues itself until the study is complete."""

import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from alwpr_cli.config import Config
from alwpr_cli.config.execution import Slurm
from alwpr_cli.errors import Interrupted, UsageError
from alwpr_cli.execution.cluster.deadline import (
    MAX_SHUTDOWN_MARGIN_SECONDS,
    STOP_FILE_VARIABLE,
    compute_shutdown_margin,
)
from alwpr_cli.execution.cluster.mpi_library import detect_srun_plugin
from alwpr_cli.execution.cluster.slurm import (
    format_directives,
    format_log_pattern,
    format_setup,
    parse_duration,
)

_URL_CREDENTIALS_PATTERN = re.compile(r"umbridge\W+https?://[^/]*@", re.IGNORECASE)

_BODY_TEMPLATE = """\
cd {directory} || exit 1
uqrun=({uqrun})
study={study}

# uqrun receives Slurm's warning as a file, since srun would forward the signal to the solvers too.
export {stop_variable}={stop_file}
rm -f -- "${stop_variable}"
trap 'touch -- "${stop_variable}"' USR1

{setup}initial_count=$("${{uqrun[@]}}" finished-runs -- "$study")
{launcher}"${{uqrun[@]}}" fit {config} --study "$study"{set_options} &
while kill -0 $! 2>/dev/null; do wait $!; done  # The trap interrupts wait.
wait $!
status=$?
rm -f -- "${stop_variable}"

# Exit status {resumable_status} means that the study is saved and incomplete.
if [[ $status == {resumable_status} ]]; then
  final_count=$("${{uqrun[@]}}" finished-runs -- "$study")
  if (( final_count > initial_count )); then
    echo "This job finished $((final_count - initial_count)) runs. Requeueing it."
    scontrol requeue "$SLURM_JOB_ID" || "${{uqrun[@]}}" slurm {config} --resubmit "$0"
  else
    echo "No run finished in this job, so it is not requeued. Raise slurm.time." >&2
  fi
fi
exit $status
"""


def format_batch_script(config: Config, study_path: Path, overrides: Sequence[str]) -> str:
    """Return the script without its shebang. Relative paths in it start at the current directory.

    Args:
        overrides: The `--set` values to pass to `uqrun fit`.
    """
    section, cores = config.slurm or Slurm(), config.solver.cores if config.solver else 1
    worker_count = config.execution.get_worker_count(cores)
    task_count = _compute_task_count(config, section, worker_count)
    name = section.name or re.sub(r"[^\w.+-]", "_", study_path.stem)
    time_limit = parse_duration(section.time or "0")
    margin = compute_shutdown_margin(time_limit) if time_limit else MAX_SHUTDOWN_MARGIN_SECONDS
    options = {
        "job-name": name,
        "ntasks": None if section.tasks_per_node else task_count,
        "cpus-per-task": cores if task_count > 1 else cores * worker_count,
        "output": format_log_pattern(Path.cwd(), f"{name.replace('/', '_')}-%j.out"),
        "open-mode": "append",
        "requeue": True,
        "signal": f"B:USR1@{max(1, round(margin))}",
    }
    for keys in config.source.overrides:
        if (
            config.solver
            and config.solver.environment
            and keys[:2] in (("solver",), ("solver", "environment"))
        ):
            raise UsageError(
                f"--set {'.'.join(map(str, keys))}: this would write values of solver.environment to the "
                "batch script. Put them in the config, or export them before you submit the job."
            )
    # The script has every override, also one that a later override replaces in the config.
    if any(map(_URL_CREDENTIALS_PATTERN.search, overrides)):
        raise UsageError(
            "--set solver.umbridge: this would write the URL's credentials to the batch script. "
            "Put them in the config."
        )
    set_options = "".join(f" --set {shlex.quote(override)}" for override in overrides)
    body = _BODY_TEMPLATE.format(
        directory=shlex.quote(str(Path.cwd())),
        uqrun=shlex.join(_get_uqrun_command()),
        study=shlex.quote(str(study_path)),
        stop_variable=STOP_FILE_VARIABLE,
        stop_file=shlex.quote(str(study_path.absolute().with_name(f".{study_path.name}.stop"))),
        setup="".join(f"{line}\n" for line in format_setup(section)),
        launcher=_format_srun_prefix(section) if task_count > 1 else "",
        config=shlex.quote(str(config.source.path.absolute())),
        set_options=set_options,
        resumable_status=Interrupted.exit_status,
    )
    return "\n".join([*format_directives(section, options), "", body])


def _compute_task_count(config: Config, section: Slurm, worker_count: int) -> int:
    """Return the number of ranks. On one node the default is 1, since local workers need no MPI."""
    model_rank_count, node_count = config.execution.model_ranks, section.nodes or 1
    default_count = 1 + model_rank_count + worker_count if model_rank_count or node_count > 1 else 1
    task_count = section.total_tasks or max(default_count, node_count)
    if model_rank_count and task_count < (min_count := model_rank_count + 2):
        message = f"the model ranks, a leader and a solver rank need {min_count} tasks, not {task_count}."
        raise config.make_error(f"{message} Raise this.", "slurm", "tasks")
    return task_count


def _get_uqrun_command() -> list[str]:
    program = Path(sys.argv[0]).absolute()
    return [str(program)] if program.name == "uqrun" else [sys.executable, "-P", "-m", "alwpr_cli"]


def _format_srun_prefix(section: Slurm) -> str:
    try:
        plugin = section.mpi or detect_srun_plugin()
    except UsageError:
        if not section.setup:
            raise
        plugin = None  # slurm.setup may load the site's MPI library, which matches the site's default.
    mpi_option = f" --mpi={plugin}" if plugin else ""
    return f'srun{mpi_option} --export=ALL --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \\\n  '
