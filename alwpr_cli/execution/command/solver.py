"""A solver that is a shell command, run in a new directory with rendered templates for each call."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

from alwpr_cli.config import Config
from alwpr_cli.config.solver import CommandSection
from alwpr_cli.core.runs import Result, Task
from alwpr_cli.errors import UqrunError
from alwpr_cli.execution.command.dakota import DakotaInterface
from alwpr_cli.execution.command.outputs import OutputReader
from alwpr_cli.execution.command.programs import find_script_directories, resolve_programs
from alwpr_cli.execution.command.run_directories import (
    PRUNED_MARKER_NAME,
    RunDirectoryTemplate,
    prune_directory,
    remove_directory,
)
from alwpr_cli.execution.command.templates import TemplateCompiler
from alwpr_cli.execution.declared_outputs import require_output_files
from alwpr_cli.execution.dependencies import LINK_MODIFIED, make_tracking_scope
from alwpr_cli.execution.environment import build_solver_environment, compute_environment_fingerprint
from alwpr_cli.execution.protocol import Solver
from alwpr_cli.execution.seeds import SEED_FINGERPRINT
from alwpr_cli.execution.values import (
    InvalidOutputError,
    make_failed_result,
    validate_outputs,
)
from alwpr_cli.execution.workers.calls import DurableCallStore, format_call_name
from alwpr_cli.execution.workers.pool import WorkerPool, format_exit_status, read_tail
from alwpr_cli.execution.workers.tracker import extract_file_names, read_file_names
from alwpr_cli.execution.workers.worker import Outcome
from alwpr_cli.execution.workers.worker_command import SHELL_SIGNAL_OFFSET, STREAM_FILE_NAMES

# A shell uses exit statuses from this one up for a program that was missing or killed.
_MIN_SHELL_ERROR_STATUS = 126


class CommandSolver(Solver):
    def __init__(self, config: Config, section: CommandSection, runs_directory: Path) -> None:
        self._section, self._runs_directory = section, runs_directory
        self._input_shapes = config.input_shapes
        self._dakota = dakota = DakotaInterface(config, section) if section.protocol else None
        self._compiler = compiler = TemplateCompiler(config, section)
        command = dakota.build_command(section.command) if dakota else section.command
        self._render_command = compiler.compile_template(command, ("solver", "command"), shell=True)
        self._environment_templates = {
            name: compiler.compile_template(value, ("solver", "environment", name))
            for name, value in section.environment.items()
        }
        self._directory_template = template = RunDirectoryTemplate(config, section, compiler, runs_directory)
        if not dakota:
            compiler.check_all_inputs_are_used()
            require_output_files(config)

        environment = build_solver_environment(section.cores) | (dakota.environment if dakota else {})
        # As under Dakota, a program in the run directory or the config directory needs no path.
        paths = [environment.get("PATH", os.defpath), ".", str(config.source.directory.absolute())]
        environment["PATH"] = os.pathsep.join(paths[1:] + paths[:1] if dakota else paths)
        example, program_digests, text = compiler.get_example_variables(), {}, command
        with suppress(InvalidOutputError):
            example_command, variables = self._render_command(example), self._render_environment(example)
            program_digests = resolve_programs(
                config, example_command, template, (environment | variables)["PATH"]
            )
            text = "\n".join([example_command, *variables.values()])
        scope = make_tracking_scope(
            config,
            runs_directory,
            extra_roots=find_script_directories(config, text),
            linked_paths=[source for _, source, _ in template.linked_trees],
            mentioned_names=extract_file_names(text) | read_file_names(template.sources),
        )

        self._fingerprint = {
            "solver.command": command.strip(),
            **({"solver.number_format": section.number_format} if section.number_format else {}),
            **compute_environment_fingerprint(section.environment),
            **(dakota.request if dakota else {}),
            **(SEED_FINGERPRINT if compiler.uses_seed else {}),
            **program_digests,
            **template.digests,
        }
        self._reader = dakota or OutputReader(config, section, template.is_static)
        pool = WorkerPool(
            "alwpr_cli.execution.workers.worker_command",
            {"tracking_scope": scope},
            environment,
            section.environment,
        )
        self._calls = DurableCallStore(pool, runs_directory, self._fingerprint, config)

    def run(self, task: Task) -> Result:
        try:
            outcome = self._calls.execute_call(task, lambda: self._prepare_request(task))
        except InvalidOutputError as error:
            return make_failed_result(str(error), "", 0.0, self._section.environment)
        if "worker_exited" in outcome:
            raise UqrunError(f"the worker of run {task.number} was killed. Repeat the command to resume.")
        result = self._read_result(task, outcome)
        result.dependencies.update(outcome.get("dependencies", {}))
        result.dependencies.update(
            dict.fromkeys(self._directory_template.find_modified_links(), f"{LINK_MODIFIED}:")
        )
        if result.failure:
            self._calls.raise_if_disk_full(task, result.failure + result.details)
        return result

    def release(self, task: Task, result: Result) -> None:
        keep = "all" if result.failure else self._section.keep
        if keep == "failed":
            self._calls.delete_record(task)
            with suppress(OSError):
                remove_directory(Path(self._get_run_directory(task)))
            return
        self._calls.mark_released(task)
        if keep == "outputs" and self._reader.files:
            with suppress(OSError):
                prune_directory(Path(self._get_run_directory(task)), self._reader.files)

    def reread_outputs(self, task: Task) -> Result | None:
        outcome, directory = self._calls.read_outcome(task), Path(self._get_run_directory(task))
        if outcome is None or not directory.is_dir():
            return None
        files = self._reader.files
        is_pruned = (directory / PRUNED_MARKER_NAME).exists()
        if is_pruned and not (files and all((directory / name).exists() for name in files)):
            return None
        return self._read_result(task, outcome)

    def close(self) -> None:
        self._calls.close()
        self._reader.close()

    def get_fingerprint(self) -> dict[str, str]:
        return self._fingerprint

    def get_reader_fingerprint(self) -> dict[str, str]:
        return {"solver.exit_codes": str(sorted(self._section.exit_codes)), **self._reader.fingerprint}

    def _get_run_directory(self, task: Task) -> str:
        return f"{self._runs_directory}/{format_call_name(task)}"

    def _render_environment(self, variables: dict[str, Any]) -> dict[str, str]:
        return {name: render(variables) for name, render in self._environment_templates.items()}

    def _prepare_request(self, task: Task) -> dict[str, Any]:
        directory, variables = self._get_run_directory(task), self._compiler.get_variables(task)
        self._directory_template.create_directory(directory, variables)
        if self._dakota:
            self._dakota.write_parameters(directory, task)
        environment = self._render_environment(variables)
        return {
            "command": self._render_command(variables),
            "directory": directory,
            "environment": environment,
        }

    def _read_result(self, task: Task, outcome: Outcome) -> Result:
        directory = self._get_run_directory(task)
        try:
            if "failure" in outcome:
                raise InvalidOutputError(outcome["failure"])
            if outcome["status"] not in self._section.exit_codes:
                raise InvalidOutputError(f"the command {format_exit_status(outcome['status'])}")
            values = validate_outputs(self._reader.read_outputs(directory), self._input_shapes)
        except InvalidOutputError as error:
            details = self._format_details(task, outcome)
            return make_failed_result(str(error), details, outcome["seconds"], self._section.environment)
        except OSError as error:  # such as too many open files, which is not a solver failure
            remedy = "Remove the cause and repeat the command to resume."
            raise UqrunError(f"{error.filename or directory}: {error.strerror}. {remedy}") from None
        return Result(values, seconds=outcome["seconds"])

    def _format_details(self, task: Task, outcome: Outcome) -> str:
        directory = self._get_run_directory(task)
        command = self._render_command(self._compiler.get_variables(task))
        lines = [f"Directory: {directory}", f"Command: {command.strip()}"]
        for name in STREAM_FILE_NAMES:
            with suppress(OSError), Path(directory, name).open("rb") as stream:
                if text := read_tail(stream):
                    lines += [f"End of {name}:", *(f"  {line}" for line in text.splitlines())]
        if len(lines) == 2:
            lines.append("It printed nothing.")
        status = outcome.get("status", 0)
        if 0 < status < _MIN_SHELL_ERROR_STATUS and status not in self._section.exit_codes:
            lines.append(f"If status {status} means success for this solver, add it to solver.exit_codes.")
        if status == SHELL_SIGNAL_OFFSET + signal.SIGPIPE:
            lines.append("A pipe closed on its writer. If that is intended, write '(yes || true) | solver'.")
        return "\n".join(lines)
