"""Dakota's protocol for analysis drivers: the command line, the variables and the responses."""

import json
import shlex

import numpy as np

from alwpr_cli.config import Config
from alwpr_cli.config.distributions import Design, Distribution, get_value_names
from alwpr_cli.config.solver import CommandSection
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.derivatives import derivative_name
from alwpr_cli.core.runs import Task
from alwpr_cli.execution.command.dakota_parameters import Parameters
from alwpr_cli.execution.command.dakota_results import parse_json_results, parse_standard_results
from alwpr_cli.execution.command.numeric_text import parse_value
from alwpr_cli.execution.command.readers import read_text
from alwpr_cli.execution.command.run_directories import is_contained_path, write_file
from alwpr_cli.execution.declared_outputs import format_layout, get_declared_layout, split_values
from alwpr_cli.execution.values import InvalidOutputError

# Dakota lists variables by type, and drivers that read by position rely on it. Constants are state variables.
_VARIABLE_TYPE_ORDER = (
    *("design uniform", "design integer", "design string", "design real"),
    *("normal", "lognormal", "uniform", "loguniform", "triangular", "exponential", "beta", "gamma"),
    *("gumbel", "scipy.invweibull", "weibull", "empirical", "any other"),
    *("integer", "string", "real", "constant"),
)
# Bits of Dakota's active set vector.
_ASV_VALUE = 1
_ASV_GRADIENT = 2


class DakotaInterface:
    """Writes the parameters file, and replaces `OutputReader`, for a command with `protocol: dakota`."""

    def __init__(self, config: Config, section: CommandSection) -> None:
        self._section, self._layout = section, get_declared_layout(config)
        # Dakota has one function for each entry of a field response.
        self._function_labels = labels = [
            label
            for name, shape in self._layout.shapes.items()
            for label in ([f"{name}_{index + 1}" for index in range(shape[0])] if shape else [name])
        ]
        if not labels:
            raise config.make_error(
                "list the driver's responses in order, as in 'outputs: [f, g]'.", "outputs"
            )
        if len(set(labels)) < len(labels) or any(len(name.split()) != 1 for name in self._layout.shapes):
            message = "give each response its own name, with no spaces. A field v uses v_1, v_2, ..."
            raise config.make_error(message, "outputs")
        for key in ("parameters_file", "results_file"):
            if "/" in getattr(section, key) or not is_contained_path(getattr(section, key)):
                raise config.make_error("use a plain file name.", "solver", key)
        kinds = {name: _get_variable_type(distribution) for name, distribution in config.inputs.items()}
        ranks = {kind: rank for rank, kind in enumerate(_VARIABLE_TYPE_ORDER)}
        self._input_names = sorted(kinds, key=lambda name: ranks.get(kinds[name], ranks["any other"]))
        columns = [(n, column) for n in self._input_names for column in get_value_names(n, config.inputs[n])]
        self._columns = [column for _, column in columns]
        self._uncertain_columns = [
            column
            for name, column in columns
            if kinds[name] != "constant" and not (config.inputs[name].levels or config.inputs[name].field)
        ]
        self.files = [section.results_file]
        self.environment = {
            "DAKOTA_PARAMETERS_FILE": section.parameters_file,
            "DAKOTA_RESULTS_FILE": section.results_file,
        }
        self.request = {
            "outputs": format_layout(self._layout),
            "solver.gradients": str(section.gradients).lower(),
            **_describe_settings(section, "parameters_format", "analysis_components", "metadata"),
        }
        self.fingerprint = _describe_settings(section, "encoding", "results_format")

    def build_command(self, driver: str) -> str:
        """Return the `driver` command with the two file names substituted and, unless verbatim, appended."""
        parameters, results = map(shlex.quote, (self._section.parameters_file, self._section.results_file))
        replaced = driver.replace("{PARAMETERS}", parameters).replace("{RESULTS}", results)
        return replaced if self._section.verbatim else f"{replaced.rstrip()} {parameters} {results}"

    def write_parameters(self, run_directory: str, task: Task) -> None:
        """Write the parameters file of `task`."""
        section = self._section
        values = [value for name in self._input_names for value in np.ravel(task.arguments[name]).tolist()]
        parameters = Parameters(
            variables=dict(zip(self._columns, values, strict=True)),
            function_labels=self._function_labels,
            active_set=_ASV_VALUE | (_ASV_GRADIENT if section.gradients else 0),
            derivative_labels=self._uncertain_columns,
            driver=" ".join(section.command.split()),
            analysis_components=section.analysis_components,
            evaluation_id=task.number,
            metadata_labels=section.metadata,
        )
        text = parameters.format_file(section.parameters_format)
        write_file(f"{run_directory}/{section.parameters_file}", text.encode())

    def read_outputs(self, run_directory: str) -> dict[str, FloatArray]:
        """Return the responses and derivatives in the results file, or raise `InvalidOutputError`."""
        name = self._section.results_file
        try:
            return self._parse_results(read_text(f"{run_directory}/{name}", self._section.encoding))
        except (InvalidOutputError, FileNotFoundError) as error:
            cause = error if isinstance(error, InvalidOutputError) else "the file is missing"
            raise InvalidOutputError(f"{name}: {cause}") from None

    def close(self) -> None:
        """Do nothing, since reading starts no process."""

    def _parse_results(self, text: str) -> dict[str, FloatArray]:
        section, labels, columns = self._section, self._function_labels, self._uncertain_columns
        if section.results_format == "json" or (not section.results_format and text.lstrip().startswith("{")):
            tokens, gradients = parse_json_results(text, labels)
        else:
            tokens, gradients = parse_standard_results(text, labels, len(section.metadata))
        values = split_values(self._layout, np.array([parse_value(token) for token in tokens]))
        if not section.gradients:
            return values
        if list(map(len, gradients)) != [len(columns)] * len(labels):
            expected = f"{len(labels)} gradients of {len(columns)} numbers, in brackets"
            raise InvalidOutputError(f"wrong length: the values should be followed by {expected}")
        jacobian = np.array([[parse_value(token, allow_nan=True) for token in row] for row in gradients])
        return values | {
            derivative_name(name, column): derivatives[..., index]
            for name, derivatives in split_values(self._layout, jacobian).items()
            for index, column in enumerate(columns)
        }


def _get_variable_type(entry: Distribution) -> str:
    """Return the item of _VARIABLE_TYPE_ORDER for an input, or the name of a distribution that it lacks."""
    kind = entry.sampled.distribution
    if entry.levels:
        kind = "string" if entry.categories else "integer" if entry.is_integer else "real"
    return f"design {kind}" if isinstance(entry, Design) else kind


def _describe_settings(section: CommandSection, *keys: str) -> dict[str, str]:
    """Return fingerprint entries for `keys`. Defaults are omitted, so that earlier studies still match."""
    settings = section.model_dump(include=set(keys), exclude_defaults=True)
    return {f"solver.{key}": v if isinstance(v, str) else json.dumps(v) for key, v in settings.items()}
