"""All calls of Slurm's commands, and the parts that all batch scripts share."""

import argparse
import os
import re
import shlex
import subprocess
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from alwpr_cli.config.execution import Slurm
from alwpr_cli.errors import UqrunError, UsageError
from alwpr_cli.execution.cluster.scheduler import (
    ArraySlot,
    JobArray,
    JobState,
    JobStatus,
    QueueLimitError,
    SchedulerError,
    SchedulerUnavailableError,
)
from alwpr_cli.execution.workers.pool import read_tail
from alwpr_cli.io.files import write_atomically

# Well above the time after which Slurm's commands report that the controller is unreachable.
COMMAND_TIMEOUT_SECONDS = 120

# These describe the job that uqrun itself runs in. A job that it submits must not inherit them.
_JOB_VARIABLE_PREFIXES = ("SLURM_", "SRUN_", "PMI_", "PMIX_", "UQRUN_STOP")
_SITE_VARIABLE_PREFIXES = ("SLURM_CONF", "SLURM_CLUSTERS")
# No option overrides these: sbatch would block, submit an array, or write errors outside the log.
_IGNORED_VARIABLES = ("SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_ERROR")
# The messages of Slurm's communication errors, and of its limits on the number of submitted jobs.
_UNAVAILABLE_PATTERN = re.compile(
    r"timed out|Unable to contact|Zero Bytes|Communication \w+ failure|Connection re|standby mode"
    r"|Unexpected message|try again|temporarily|can't be reached now"
)
_QUEUE_LIMIT_PATTERN = re.compile(r"(Max|Grp)SubmitJob")
# Any other state, such as CONFIGURING, SUSPENDED or COMPLETING, counts as running.
_JOB_STATES = {
    "PENDING": JobState.PENDING,
    "CANCELLED": JobState.CANCELLED,
    "PREEMPTED": JobState.PREEMPTED,
    "TIMEOUT": JobState.TIMEOUT,
    "OUT_OF_MEMORY": JobState.OUT_OF_MEMORY,
    **dict.fromkeys(("REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"), JobState.HELD),
    **dict.fromkeys(("COMPLETED", "FAILED", "NODE_FAIL", "BOOT_FAIL", "DEADLINE"), JobState.ENDED),
}
# What slurmstepd appends to the log of a job that it terminates.
_LOGGED_STATES = {"DUE TO TIME LIMIT": JobState.TIMEOUT, "DUE TO PREEMPTION": JobState.PREEMPTED}
# The reasons of a pending job that was requeued and held.
_HOLD_REASON_PATTERN = re.compile(r"requeued.(held|in.held|in.special)|JobHoldMaxRequeue")
# A job that is pending for any other reason may never start.
_TRANSIENT_REASONS = ("None", "Priority", "Resources", "JobArrayTaskLimit", "BeginTime", "Prolog")


def run_slurm_command(*command: str, variables: Mapping[str, str] | None = None) -> str:
    """Run one of Slurm's commands with `variables` added to its environment, and return its stdout."""
    # SQUEUE_STATES and similar filters would hide jobs, which would then be submitted twice.
    prefixes = ("SQUEUE_", "SCANCEL_", *(_JOB_VARIABLE_PREFIXES if "SLURM_JOB_ID" in os.environ else ()))
    environment = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_SITE_VARIABLE_PREFIXES)
        or not (name.startswith(prefixes) or name in _IGNORED_VARIABLES)
    }
    try:
        process = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env={**environment, **(variables or {})},
            timeout=COMMAND_TIMEOUT_SECONDS,
            start_new_session=True,  # After Ctrl-C it would be unknown whether a job was submitted.
        )
    except FileNotFoundError:
        raise UqrunError(f"{command[0]} is not on the PATH. Run this on a Slurm cluster.") from None
    except subprocess.TimeoutExpired:
        message = f"{command[0]} timed out after {COMMAND_TIMEOUT_SECONDS} s."
        raise SchedulerUnavailableError(message) from None
    if process.returncode:
        message = f"{command[0]} exited with status {process.returncode}:\n{process.stderr.strip()}"
        if _UNAVAILABLE_PATTERN.search(message):
            raise SchedulerUnavailableError(message)
        raise QueueLimitError(message) if _QUEUE_LIMIT_PATTERN.search(message) else SchedulerError(message)
    return process.stdout


def submit_script(script_path: Path, *extra_options: str, variables: Mapping[str, str] | None = None) -> str:
    """Submit a batch script, and return the stdout of sbatch.

    The script's directives are repeated on the command line, where SBATCH_* variables cannot override them.
    """
    return run_slurm_command(
        "sbatch",
        *_read_directives(script_path),
        *extra_options,
        str(script_path.absolute()),
        variables=variables,
    )


def parse_duration(duration: str) -> int:
    """Return the seconds in a Slurm duration: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    days, _, clock = duration.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return 86400 * int(days or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))


def query_remaining_seconds() -> float | None:
    """Return the seconds until the time limit of the enclosing job, or None if there is none."""
    if not (job_id := os.environ.get("SLURM_JOB_ID")):
        return None
    with suppress(UqrunError, ValueError):
        # Older versions do not set this, and it is not updated when a limit is raised.
        if (seconds := int(os.environ.get("SLURM_JOB_END_TIME", 0)) - time.time()) > 0:
            return seconds
        # The last task of an array has the id of the array, under which all its tasks are listed.
        for line in run_slurm_command(
            "squeue", "--noheader", f"--jobs={job_id}", "--format=%A %L"
        ).splitlines():
            if line.split()[0] == job_id:
                return parse_duration(line.split()[1])
    return None


def format_directives(section: Slurm, options: Mapping[str, object]) -> list[str]:
    """Return the #SBATCH lines, in increasing precedence: the section's keys, `options`, its `directives`.

    In `options`, a value of True gives a flag, and None omits the option.
    """
    resources = {"partition": section.partition, "account": section.account, "time": section.time}
    size = {"nodes": section.nodes, "ntasks-per-node": section.tasks_per_node}
    lines = [
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in {**resources, **size, **options}.items()
        if value is not None
    ]
    return [f"#SBATCH {line}" for line in (*lines, *section.directives)]


def format_log_pattern(directory: Path, file_pattern: str) -> str:
    """Return the quoted value of --output, with each % in `directory` escaped."""
    name = str(directory.absolute())
    if not name.isprintable() or {'"', "\\"} & set(name):
        raise UsageError(f"{name!r}: Slurm cannot write a log to a directory with this name. Rename it.")
    return f'"{name.replace("%", "%%")}/{file_pattern}"'


def format_setup(section: Slurm) -> list[str]:
    """Return the lines that prepare the environment. A failure in `slurm.setup` terminates the job."""
    setup = ["set -e", *(line.rstrip() for line in section.setup), "set +e"] if section.setup else []
    # srun inherits --export from sbatch, and would drop what the setup and uqrun put in the environment.
    return ["export SLURM_EXPORT_ENV=ALL", *setup, ""]


@dataclass(frozen=True)
class SlurmScheduler:
    """Implements `Scheduler`. It finds jobs by name, since sbatch may fail to report an id.

    Each array has a script `NAME.sbatch`, and a file `NAME.cluster` if sbatch reported a cluster.
    """

    section: Slurm  # the resources of one job
    cpus_per_task: int
    directory: Path  # for the scripts and the logs

    def submit_array(self, array: JobArray) -> None:
        section = self.section
        task_count = None if section.tasks_per_node else section.tasks or section.nodes or 1
        lines = [
            "#!/bin/bash",
            *format_directives(section, {"ntasks": task_count, "cpus-per-task": self.cpus_per_task}),
            # These follow the user's directives, since the driver relies on them.
            f"#SBATCH --job-name={array.name}",
            f"#SBATCH --array=0-{len(array.arguments) - 1}%{array.max_running_count}",
            f"#SBATCH --output={format_log_pattern(self.directory, '%x-%a.log')}",
            *format_setup(section),
            f"arguments=({shlex.join(array.arguments)})",
            f'exec {shlex.join(array.command)} "${{arguments[SLURM_ARRAY_TASK_ID]}}"\n',
        ]
        script_path = self.directory / f"{array.name}.sbatch"
        script_path.write_text("\n".join(lines))
        options = ["--parsable"]
        # A name without a value exports the variable of sbatch's own environment.
        exported = _find_option(script_path, "SBATCH_EXPORT", "--export") or "ALL"
        if exported.upper() != "ALL":
            names = [] if exported.upper() in ("NONE", "NIL") else [exported]
            options.append(f"--export={','.join([*names, *array.variables])}")
        output = submit_script(script_path, *options, variables=array.variables)
        if cluster := output.partition(";")[2].strip():
            with write_atomically(script_path.with_suffix(".cluster"), "w") as file:
                file.write(cluster)

    def query_jobs(self, slots: Collection[ArraySlot]) -> dict[ArraySlot, JobStatus]:
        records = {}
        for cluster_options, names in self._group_by_cluster({slot.array_name for slot in slots}).items():
            for line in _list_jobs(
                names, *cluster_options, "--array", "--states=all", "--format=%j %K %i %T %r"
            ):
                name, index, job_id, state, reason = line.split(maxsplit=4)
                records[name, index] = _parse_status(job_id, state, reason)
        # Tasks that are cancelled while pending may share one record, which has no index.
        return {
            slot: records.get((slot.array_name, str(slot.array_index)))
            or records.get((slot.array_name, "N/A"))
            or self._read_logged_status(slot)
            for slot in slots
        }

    def cancel_jobs(self, job_ids: Mapping[ArraySlot, str]) -> None:
        for cluster_options, names in self._group_by_cluster({slot.array_name for slot in job_ids}).items():
            ids = [job_id for slot, job_id in job_ids.items() if slot.array_name in names]
            run_slurm_command("scancel", *cluster_options, *ids)

    def build_cancel_commands(self) -> list[list[str]]:
        groups = self._group_by_cluster([script.stem for script in self.directory.glob("*.sbatch")])
        return [
            ["scancel", *cluster_options, *sorted(set(array_ids))]
            for cluster_options, names in groups.items()
            if (array_ids := _list_jobs(names, *cluster_options, "--format=%F"))
        ]

    def cancel_all(self) -> None:
        for command in self.build_cancel_commands():
            run_slurm_command(*command)

    def get_log_path(self, slot: ArraySlot) -> Path:
        return self.directory / f"{slot.array_name}-{slot.array_index}.log"

    def _group_by_cluster(self, array_names: Collection[str]) -> dict[tuple[str, ...], list[str]]:
        """Return the names by the options that select their cluster. If it is unknown, use all candidates."""
        groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name in sorted(array_names):
            script_path, clusters = self.directory / f"{name}.sbatch", ""
            with suppress(FileNotFoundError):
                clusters = _find_option(script_path, "SBATCH_CLUSTERS", "--clusters", "--cluster", "-M")
                clusters = script_path.with_suffix(".cluster").read_text()
            for cluster in clusters.split(","):
                groups[(f"--clusters={cluster}",) if cluster else ()].append(name)
        return groups

    def _read_logged_status(self, slot: ArraySlot) -> JobStatus:
        """Return the status in the log, which outlasts the controller's record (MinJobAge)."""
        with suppress(FileNotFoundError), self.get_log_path(slot).open("rb") as log:
            tail = read_tail(log)
            return JobStatus(
                next((state for text, state in _LOGGED_STATES.items() if text in tail), JobState.UNKNOWN)
            )
        return JobStatus(JobState.UNKNOWN)


def _list_jobs(array_names: Collection[str], *options: str) -> list[str]:
    # Without --me, the controller sends the jobs of all users, and squeue filters them.
    names = ",".join(array_names)
    return run_slurm_command(
        "squeue", "--noheader", "--me", "--all", f"--name={names}", *options
    ).splitlines()


def _parse_status(job_id: str, state_name: str, reason: str) -> JobStatus:
    state = _JOB_STATES.get(state_name, JobState.RUNNING)
    if state is JobState.PENDING and _HOLD_REASON_PATTERN.search(reason):
        state = JobState.HELD
    is_blocked = state is JobState.HELD or (state is JobState.PENDING and reason not in _TRANSIENT_REASONS)
    return JobStatus(state, job_id, reason if is_blocked else "")


def _read_directives(script_path: Path) -> list[str]:
    """Return the arguments in the #SBATCH lines before the first command of the script."""
    arguments = []
    for line in takewhile(lambda line: line[:1] in "#", os.fsdecode(script_path.read_bytes()).split("\n")):
        if line.startswith("#SBATCH"):
            try:
                arguments += shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError as error:
                raise UsageError(f"cannot parse {line!r}: {error}. Correct it in slurm.directives.") from None
    return arguments


def _find_option(script_path: Path, variable: str, *flags: str) -> str:
    """Return the value that `submit_script` uses: that of the last of `flags`, else that of `variable`."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(*flags, dest="value", nargs="?", default=os.environ.get(variable))
    return parser.parse_known_args(_read_directives(script_path))[0].value or ""
