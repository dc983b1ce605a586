"""Jinja placeholders in a command, its environment and its input files."""

import math
import re
import shlex
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import jinja2
import numpy as np
from jinja2 import meta

from alwpr_cli.config import Config
from alwpr_cli.config.distributions import Constant, get_value_names
from alwpr_cli.config.optimization import list_expression_names
from alwpr_cli.config.section import KeyPath
from alwpr_cli.config.solver import CommandSection
from alwpr_cli.core.runs import SEED_NAME, Task
from alwpr_cli.errors import Interrupted, suggest_name
from alwpr_cli.execution.command.number_formats import (
    FormatLog,
    Location,
    NumberFormatter,
    PlaceholderError,
    prepend_minus,
    reject_negative_base,
    validate_precision,
)
from alwpr_cli.execution.command.shell_quoting import QUOTE_MARKER, quote_marked_text
from alwpr_cli.execution.command.template_syntax import FormulaParser, PlaceholderRewriter, compute_power
from alwpr_cli.execution.seeds import compute_run_seed
from alwpr_cli.execution.values import InvalidOutputError
from alwpr_cli.inputs import InputDistribution, read_samples
from alwpr_cli.inputs.joint import convert_values, get_row_arguments
from alwpr_cli.numerics.sobol import sample_sobol

# Enough stratified samples to measure the fraction of values that a format merges.
TRIAL_SAMPLE_COUNT = 32
# Sobol corners of this count include each combination of the extremes of any pair among a few inputs.
TRIAL_CORNER_COUNT = 16
# The normal score of the corners. Runs lie beyond it only in studies of rare events, and are checked then.
TRIAL_CORNER_SCORE = 4.0
# A field has the same distribution at every point, so trials write only this many, which is quick.
MAX_TRIAL_POINT_COUNT = 1000

_MATH_NAMES = ("pi", "sqrt", "exp", "log", "log10", "sin", "cos", "tan", "radians")
_SHELL_FILE_PATTERN = re.compile(r"\.((ba)?sh|sbatch|slurm)\b")
_SHELL_SHEBANG_PATTERN = re.compile(r"#!.*\b(ba|da|k|z)?sh\b")

Template = Callable[[Mapping[str, Any]], str]


class TemplateCompiler:
    """Compiles a solver's templates, and records which inputs they use."""

    def __init__(self, config: Config, section: CommandSection) -> None:
        self._config, self._section = config, section
        self._columns = {name: get_value_names(name, entry) for name, entry in config.inputs.items()}
        self._directory = str(config.source.directory.absolute())
        self._used_names: set[str] = set()
        self._formatter = formatter = NumberFormatter(section.number_format)
        self._jinja = jinja2.Environment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
        filters: list[Callable[..., Any]] = [compute_power, prepend_minus, reject_negative_base]
        filters += [formatter.format_items]
        filters += [formatter.apply_modulo, formatter.apply_format_method]
        self._jinja.filters |= {function.__name__: function for function in filters}
        labels = {label for labels in config.categories.values() for label in labels}
        unsafe_labels = sorted((text for text in labels if shlex.quote(text) != text), key=len, reverse=True)
        # Strings are marked as they are written, so that a template can still compare them.
        pattern = "|".join(map(re.escape, unsafe_labels))
        self._unsafe_label_pattern = re.compile(pattern, re.IGNORECASE) if unsafe_labels else None
        self._jinja.filters["format_value"] = self._format_placeholder
        self._jinja.policies["json.dumps_kwargs"] = {"default": np.ndarray.tolist}
        self._jinja.globals |= {name: getattr(math, name) for name in _MATH_NAMES}
        for name in (*config.inputs, *config.columns):
            self._jinja.globals.pop(name, None)

    @property
    def uses_seed(self) -> bool:
        """Whether a compiled template has the placeholder of the run's seed."""
        return SEED_NAME in self._used_names and SEED_NAME not in self._config.inputs

    def get_variables(self, task: Task) -> dict[str, Any]:
        """Return the value of each placeholder name for one run."""
        variables: dict[str, Any] = {
            "cores": self._section.cores,
            "config_folder": self._directory,
            "run": task.number,
            SEED_NAME: compute_run_seed(self._config.seed, task.number),
        }
        for name, value in task.arguments.items():
            variables[name] = converted = self._convert_integers(name, value)
            if isinstance(converted, np.ndarray):
                variables.update(zip(self._columns[name], converted.tolist(), strict=False))
        return variables

    def get_example_variables(self) -> dict[str, Any]:
        """Return variables with distinct uncertain values in (0, 1), which are unlikely to be singular."""
        arguments: dict[str, Any] = {}
        offset = 2.5
        for name, entry in self._config.inputs.items():
            values = 1 / np.sqrt(offset + np.arange(len(self._columns[name])))
            offset += len(values)
            if (level := entry.levels[-1] if entry.levels else entry.fixed_value) is not None:
                values = convert_values(np.full_like(values, level), entry)
            arguments[name] = values if entry.value_count else values.item()
        return self.get_variables(Task(1, arguments))

    def compile_template(self, text: str, keys: KeyPath, file: str = "", shell: bool = False) -> Template:
        """Compile and validate `text`, the value at the key path `keys` or the contents of `file`.

        `shell` marks a shell command; a file is recognized as a shell script by its suffix or `#!` line.
        The result maps the variables of a run to text, and raises InvalidOutputError if it cannot.
        """
        try:
            template, names, needs_trial = self._parse_template(text)
            if needs_trial or self._section.number_format:
                self._run_trials(template)
        except PlaceholderError as error:
            raise self._config.make_error(
                f"{file}:{error.line}: {error}" if file else str(error), *keys
            ) from None
        self._used_names |= names
        shell = shell or bool(
            _SHELL_FILE_PATTERN.search(file) or (file and _SHELL_SHEBANG_PATTERN.match(text))
        )
        directory = self._directory
        needs_quoting = (
            shell and "config_folder" in names - {*self._columns} and shlex.quote(directory) != directory
        )
        if needs_quoting and "\n" in directory:
            raise self._config.make_error(
                f"config_folder ({directory!r}) contains a newline. Rename the directory.", *keys
            )

        def render_template(variables: Mapping[str, Any]) -> str:
            try:
                marked = (
                    {"config_folder": f"{QUOTE_MARKER}{directory}{QUOTE_MARKER}"} if needs_quoting else {}
                )
                text = template.render(variables, **marked)
                return quote_marked_text(text) if shell else text.replace(QUOTE_MARKER, "")
            except Interrupted:
                raise
            except Exception as error:
                source = file or ".".join(map(str, keys))
                raise InvalidOutputError(f"could not fill in {source}: {error}") from error

        try:
            example = render_template(self.get_example_variables())
        except InvalidOutputError as error:
            if names and isinstance(error.__cause__, ArithmeticError | ValueError | PlaceholderError):
                return render_template  # The values of real runs may be valid.
            raise self._config.make_error(f"{error}. Check its placeholders.", *keys) from None
        return render_template if names else lambda _: example

    def check_all_inputs_are_used(self) -> None:
        """Raise UsageError if no compiled template or expression uses an input column."""
        used_names = self._used_names | list_expression_names(self._config)
        for name, columns in self._columns.items():
            unused = [column for column in columns if column not in used_names]
            if unused and name not in used_names:
                missing = name if len(unused) == len(columns) else unused[0]
                remedy = f"Put {{{{ {missing} }}}} in the command or in a file listed under solver.templates."
                raise self._config.make_error(
                    f"the solver is never given '{missing}'. {remedy}", "inputs", name
                )

    def _format_placeholder(self, value: Any, location: Location) -> str:
        """Return the text of a placeholder, and mark the inputs' strings that a shell would interpret."""
        text, pattern = self._formatter.format_value(value, location), self._unsafe_label_pattern
        if pattern is None:
            return text
        parts = text.split(QUOTE_MARKER)  # The odd ones are marked already.
        parts[::2] = (pattern.sub(rf"{QUOTE_MARKER}\g<0>{QUOTE_MARKER}", part) for part in parts[::2])
        return QUOTE_MARKER.join(parts)

    def _convert_integers(self, name: str, value: Any) -> Any:
        """Convert `value` to int if input `name` is an integer constant and no number_format is set."""
        entry = self._config.inputs[name]
        is_integer = isinstance(entry, Constant) and isinstance(entry.value, int) and not np.any(value % 1)
        if not is_integer or self._section.number_format:
            return value
        # Python's integers, unlike NumPy's, neither overflow nor reject negative exponents.
        return np.frompyfunc(int, 1, 1)(value)

    def _parse_template(self, text: str) -> tuple[jinja2.Template, set[str], bool]:
        """Return the template, the variable names that it reads, and whether it needs trials."""
        try:
            rewriter = PlaceholderRewriter()
            tree = rewriter.visit(FormulaParser(self._jinja, text).parse()).set_environment(self._jinja)
            names, template = meta.find_undeclared_variables(tree), self._jinja.from_string(tree)
        except jinja2.TemplateSyntaxError as error:
            remedy = "If this is the solver's own syntax, put it between {% raw %} and {% endraw %}."
            remedy = f"Write ** for a power. {remedy}" if "'^'" in str(error.message) else remedy
            raise PlaceholderError(error.lineno, f"{(error.message or '').rstrip('.')}. {remedy}") from None
        except RecursionError:
            raise PlaceholderError(1, "the placeholders are nested too deeply. Simplify them.") from None
        assigned = {node.name for node in tree.find_all(jinja2.nodes.Name) if node.ctx != "load"}
        unknown = names - assigned - self.get_example_variables().keys()
        for node in tree.find_all(jinja2.nodes.Name):
            if node.name in unknown:
                remedy = suggest_name(node.name, [*self._config.inputs, *self._config.columns])
                raise PlaceholderError(node.lineno, f"the placeholder '{node.name}' is no input. {remedy}")
        template.globals = dict(template.globals)  # copied for each run, which is slow for Jinja's ChainMap
        return template, names, rewriter.needs_trial

    @cached_property
    def _trial_variables(self) -> list[dict[str, Any]]:
        """The variables at samples of the input distribution, then at corners of its central box."""
        inputs, rng = InputDistribution(self._config, read_samples(self._config)), np.random.default_rng(0)
        inputs.validate_distributions()
        signs = np.sign(sample_sobol(TRIAL_CORNER_COUNT, inputs.dimension, rng) - 0.5)
        points = np.vstack(
            [inputs.sample(TRIAL_SAMPLE_COUNT, rng), inputs.from_scores(TRIAL_CORNER_SCORE * signs)]
        )
        rows = inputs.to_rounded_user_units(points)
        arrays = inputs.split_rows(rows)
        arrays |= {name: arrays[name][:, :MAX_TRIAL_POINT_COUNT] for name in inputs.fields}
        return [self.get_variables(Task(1, get_row_arguments(arrays, index))) for index in range(len(rows))]

    def _run_trials(self, template: jinja2.Template) -> None:
        """Raise PlaceholderError if values that the inputs can take would be written wrongly."""
        logs: list[FormatLog] = [{} for _ in self._trial_variables]
        for log, variables in zip(logs, self._trial_variables, strict=True):
            self._formatter.log = log
            try:
                template.render(variables)
            except PlaceholderError, Interrupted:
                raise
            except Exception:  # reported by the example, or by the run that it affects
                continue
            finally:
                self._formatter.log = None
        validate_precision(logs[:TRIAL_SAMPLE_COUNT])
