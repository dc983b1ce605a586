"""The top-level config model and the validation across its sections."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PrivateAttr, model_validator

from alwpr_cli.config.calibration import Calibrate
from alwpr_cli.config.distributions import Design, DistributionConfig, get_column_names, get_value_names
from alwpr_cli.config.document import ConfigSource
from alwpr_cli.config.execution import Execution, Slurm
from alwpr_cli.config.methods import DEFAULT_METHOD, METHODS, SurrogateConfig
from alwpr_cli.config.optimization import Optimize, validate_optimization
from alwpr_cli.config.problem import compile_problem
from alwpr_cli.config.sampling import Sampling
from alwpr_cli.config.section import ConfigValueError, NonNegativeInt, Section, StringList
from alwpr_cli.config.solver import READER_KEYS, AnySolver, CommandSection, OutputSection, SolverSection
from alwpr_cli.errors import UsageError, suggest_name

# Ten times the most inputs that the methods are timed on.
MAX_INPUT_COLUMNS = 1000

ExpressionText = Annotated[str, Field(coerce_numbers_to_str=True)]


class Config(Section):
    """A uqrun config. Paths in it are relative to its file."""

    inputs: Annotated[dict[str, DistributionConfig], Field(min_length=1)]
    correlations: list[tuple[str, str, Annotated[float, Field(gt=-1, lt=1)]]] = Field(default_factory=list)
    """Rank correlations between input columns, as [first, second, value], joined by a Gaussian copula."""
    solver: AnySolver | None = None
    outputs: dict[str, OutputSection] | list[str] | None = None
    """The outputs, as a list of names or as a mapping. For a command, it says how to read each."""
    derived: dict[str, ExpressionText] | None = None
    """Quantities that are computed from the inputs and outputs, as in `peak: max(v)`."""
    specs: dict[str, ExpressionText] | None = None
    """The conditions that a good part satisfies, as in `overshoot: peak < 1.5`."""
    optimize: Optimize | None = None
    data: StringList = Field(default_factory=list)
    """Tables of earlier runs, CSV or HDF5."""
    calibrate: Calibrate | None = None
    """Infer inputs from measurements. The runs are then spent on their posterior."""
    surrogate: SurrogateConfig = Field(default_factory=METHODS[DEFAULT_METHOD])
    sampling: Sampling = Field(default_factory=Sampling)
    execution: Execution = Field(default_factory=Execution)
    slurm: Slurm | None = None
    seed: NonNegativeInt = 0

    _source: ConfigSource = PrivateAttr(default_factory=ConfigSource)

    @property
    def source(self) -> ConfigSource:
        """The file that the config came from."""
        return self._source

    @property
    def columns(self) -> list[str]:
        """The input columns, in order."""
        return [column for name in self.inputs for column in get_column_names(name, self.inputs[name])]

    @property
    def categories(self) -> dict[str, list[str]]:
        """The strings of each categorical input column. A row holds an index of these."""
        return {
            column: variable.categories
            for name, variable in self.inputs.items()
            if variable.categories
            for column in get_column_names(name, variable)
        }

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """() for each input column and (count,) for each vector input or field, by name."""
        vectors = {name: (size,) for name, variable in self.inputs.items() if (size := variable.value_count)}
        return {**dict.fromkeys(self.columns, ()), **vectors}

    @property
    def output_sections(self) -> dict[str, OutputSection]:
        """The declared outputs by name, whether `outputs` is a list or a mapping."""
        if isinstance(self.outputs, dict):
            return self.outputs
        return dict.fromkeys(self.outputs or (), OutputSection())

    @property
    def axis_names(self) -> dict[str, str]:
        """The `over` of each waveform output, by name."""
        return {name: output.over for name, output in self.output_sections.items() if output.over}

    @property
    def units(self) -> dict[str, str]:
        """The label of each input, input column and output that has a `unit`, by name."""
        units = {
            column: variable.unit
            for name, variable in self.inputs.items()
            if variable.unit
            for column in (name, *get_column_names(name, variable))
        }
        return units | {name: output.unit for name, output in self.output_sections.items() if output.unit}

    def make_error(self, message: str, *keys: str | int) -> UsageError:
        """Create an error that names the file and the line of the key path `keys`."""
        return UsageError(self._source.format_error(keys, message))

    def resolve_path(self, name: str, *keys: str | int) -> Path:
        """Resolve `name`, the value at the key path `keys`, to an existing file or directory."""
        path = self._source.directory / Path(name).expanduser()
        if not path.exists():
            raise self.make_error(f"{path} does not exist. Paths are relative to the config file.", *keys)
        return path

    def require_solver(self, command: str) -> SolverSection:
        if self.solver is None:
            raise self.make_error(f"'uqrun {command}' runs the solver, and there is none. Add 'solver'.")
        return self.solver

    def require_budget(self) -> None:
        if self.solver is not None and self.sampling.max_runs is None:
            raise self.make_error(
                "the key 'max_runs' is missing. Add 'sampling: {max_runs: 100}'.", "sampling"
            )

    @model_validator(mode="after")
    def _validate_inputs(self) -> Self:
        if sum(distribution.column_count for distribution in self.inputs.values()) > MAX_INPUT_COLUMNS:
            raise ConfigValueError(f"the limit is {MAX_INPUT_COLUMNS} input columns. Use fewer.", "inputs")
        used_names: set[str] = set()
        for name, distribution in self.inputs.items():
            if not name.isidentifier():
                message = "use letters, digits and _ in a name, and no digit first."
                raise ConfigValueError(message, "inputs", name)
            names = {name, *get_column_names(name, distribution), *get_value_names(name, distribution)}
            if duplicates := names & used_names:
                message = f"two inputs have the column '{min(duplicates)}'. Rename one."
                raise ConfigValueError(message, "inputs", name)
            used_names |= names
        return self

    @model_validator(mode="after")
    def _validate_correlations(self) -> Self:
        columns = [
            column
            for name, distribution in self.inputs.items()
            if distribution.fixed_value is None
            and not (isinstance(distribution, Design) or distribution.categories or distribution.field)
            for column in get_column_names(name, distribution)
        ]
        pairs: set[frozenset[str]] = set()
        for index, (first, second, _) in enumerate(self.correlations):
            for name in (first, second):
                if name not in columns:
                    message = f"'{name}' is not a random, numeric input column. {suggest_name(name, columns)}"
                    raise ConfigValueError(message, "correlations", index)
            if first == second or frozenset((first, second)) in pairs:
                message = "name two different inputs, and each pair once."
                raise ConfigValueError(message, "correlations", index)
            pairs.add(frozenset((first, second)))
        return self

    @model_validator(mode="after")
    def _validate_run_source(self) -> Self:
        if self.solver is None and not self.data and not self.outputs:
            raise ConfigValueError("add 'solver'; or add 'outputs: [y]', for 'data' or for 'uqrun ask'.")
        if self.solver is None and not self.outputs:
            raise ConfigValueError("without a solver, list the output columns: 'outputs: [y]'.", "outputs")
        return self

    @model_validator(mode="after")
    def _validate_outputs(self) -> Self:
        sections = self.output_sections
        for name, output in sections.items():
            for key in () if isinstance(self.solver, CommandSection) else READER_KEYS:
                if getattr(output, key) is not None:
                    message = "this key reads a file of 'solver.command', and there is none. Remove it."
                    raise ConfigValueError(message, "outputs", name, key)
            if output.span and name not in self.axis_names.values():
                message = f"'span' is for an axis, and no output has 'over: {name}'. Move it to the axis."
                raise ConfigValueError(message, "outputs", name, "span")
            if output.over is None:
                continue
            if output.over not in sections:
                remedy = f"Add '{output.over}' to 'outputs'. {suggest_name(output.over, sections)}"
                raise ConfigValueError(
                    f"there is no output '{output.over}'. {remedy}", "outputs", name, "over"
                )
            if sections[output.over].over:
                message = f"'{output.over}' has 'over' itself. Name the output that holds the times."
                raise ConfigValueError(message, "outputs", name, "over")
            if output.index is not None:
                message = "'index' selects one value, which has no axis. Remove 'index' or 'over'."
                raise ConfigValueError(message, "outputs", name, "over")
        return self

    @model_validator(mode="after")
    def _validate_expressions(self) -> Self:
        compile_problem(self)
        validate_optimization(self)
        return self
