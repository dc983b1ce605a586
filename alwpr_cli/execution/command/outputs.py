"""Reading of a command's `outputs` from a run directory."""

import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from alwpr_cli.config import Config
from alwpr_cli.config.solver import DEFAULT_ENCODING, INTERPRETATION_KEYS, CommandSection, OutputSection
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.derivatives import parse_derivative
from alwpr_cli.errors import suggest_name
from alwpr_cli.execution.command.readers import read_output_file
from alwpr_cli.execution.command.run_directories import is_contained_path
from alwpr_cli.execution.python import decode_returned_values, load_function
from alwpr_cli.execution.values import InvalidOutputError
from alwpr_cli.execution.workers.pool import WorkerPool


class OutputReader:
    """Reads each output with the reader that the config gives it.

    Args:
        config: The config, whose `outputs` are validated here.
        section: Its `solver` section.
        is_static: Whether a relative path is one of the files that each run is given.

    Attributes:
        files: The paths in a run directory that are read, or None if a function may read any.
        fingerprint: The settings that determine the values that are read.
    """

    def __init__(self, config: Config, section: CommandSection, is_static: Callable[[str], bool]) -> None:
        if not isinstance(config.outputs, dict) or not config.outputs:
            example = "outputs: {y: {file: stdout, regex: 'y = (\\S+)'}}"
            raise config.make_error(
                f"specify where the command writes each output, as in {example}.", "outputs"
            )
        self._outputs, self._timeout, self._encoding = config.outputs, section.timeout, section.encoding
        self._derivative_names = {name for name in self._outputs if parse_derivative(name)}
        for name, output in self._outputs.items():
            self._validate_output(config, name, output, is_static)
        files = [output.file for output in self._outputs.values() if output.file]
        self.files = files if len(files) == len(self._outputs) else None
        self.fingerprint = {
            f"outputs.{name}": output.model_dump_json(exclude=INTERPRETATION_KEYS, exclude_defaults=True)
            for name, output in self._outputs.items()
        }
        if section.encoding != DEFAULT_ENCODING:
            self.fingerprint["solver.encoding"] = section.encoding
        self._column_names: dict[str | None, list[str]] = defaultdict(list)
        for output in self._outputs.values():
            if isinstance(output.column, str):
                self._column_names[output.file].append(output.column)
        self._pools: dict[str, WorkerPool] = {}
        try:
            for name, output in self._outputs.items():
                if output.python and output.python not in self._pools:
                    keys = ("outputs", name, "python")
                    self._pools[output.python], source_digests = load_function(config, keys, output.python)
                    self.fingerprint |= source_digests
        except BaseException:
            self.close()
            raise

    def read_outputs(self, run_directory: str) -> dict[str, FloatArray]:
        """Return each output's values by name, or raise `InvalidOutputError`."""
        values = {}
        returned: dict[tuple[str, str], dict[str, FloatArray]] = {}
        for name, output in self._outputs.items():
            path = f"{run_directory}/{output.file}" if output.file else run_directory
            try:
                if output.python:
                    if (call := (output.python, path)) not in returned:
                        returned[call] = self._call_reader(*call, run_directory)
                    value = _get_returned_value(returned[call], name)
                else:
                    value = read_output_file(
                        path,
                        output,
                        self._encoding,
                        name in self._derivative_names,
                        self._column_names[output.file],
                    )
                values[name] = _select_entries(value, output)
            except (InvalidOutputError, FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
                cause = error if isinstance(error, InvalidOutputError) else "the file is missing"
                raise InvalidOutputError(
                    f"output '{name}': {output.file or output.python}: {cause}"
                ) from None
        return values

    def close(self) -> None:
        """Stop the worker processes of Python readers."""
        for pool in self._pools.values():
            pool.close()

    def _call_reader(self, function: str, path: str, run_directory: str) -> dict[str, FloatArray]:
        Path(path).stat()
        request = {"timeout": self._timeout, "positional": (Path(path),), "directory": run_directory}
        with self._pools[function].acquire_worker() as worker:
            return decode_returned_values(worker.send_request(request, self._timeout))

    def _validate_output(
        self, config: Config, name: str, output: OutputSection, is_static: Callable[[str], bool]
    ) -> None:
        if output.file and not is_contained_path(output.file):
            remedy = "Have the solver write it there, so that no run reads the file of another."
            raise config.make_error(
                f"'{output.file}' is outside the run directory. {remedy}", "outputs", name, "file"
            )
        if output.file and is_static(os.path.normpath(output.file)):
            remedy = "A run that failed to write it would pass as good. Leave it out of solver.files."
            raise config.make_error(f"this file is also given to each run. {remedy}", "outputs", name, "file")
        if pair := parse_derivative(name):
            outputs = [other for other in self._outputs if other not in self._derivative_names]
            for key, kind, valid_names in (
                (pair[0], "output", outputs),
                (pair[1], "input", config.input_shapes),
            ):
                if key not in valid_names:
                    raise config.make_error(
                        f"there is no {kind} '{key}'. {suggest_name(key, valid_names)}", "outputs", name
                    )


def _get_returned_value(returned: dict[str, FloatArray], name: str) -> FloatArray:
    """Return the value for `name`, since one function may return a dict for several outputs."""
    if "" in returned or name in returned:
        return returned[name if name in returned else ""]
    raise InvalidOutputError(f"the function returned no '{name}'. {suggest_name(name, returned)}")


def _select_entries(value: FloatArray, output: OutputSection) -> FloatArray:
    """Validate `output.size`, then apply `output.index`."""
    if output.size and value.size != output.size:
        raise InvalidOutputError(f"wrong length: {value.size} numbers instead of {output.size}")
    if output.index is None:
        return value
    if not -value.size <= output.index < value.size:
        raise InvalidOutputError(f"wrong length: {value.size} numbers have no index {output.index}")
    return value.ravel()[output.index, ...]
