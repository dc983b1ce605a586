"""The `solver` and `outputs` sections."""

import codecs
import json
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from alwpr_cli.config.section import (
    ConfigValueError,
    Count,
    NonNegativeInt,
    Number,
    Positive,
    Section,
    Unit,
    make_tagged_union,
    wrap_in_list,
)
from alwpr_cli.errors import suggest_name

DEFAULT_ENCODING = "utf-8"
DAKOTA_KEYS = (
    *("gradients", "verbatim", "analysis_components", "metadata"),
    *("parameters_file", "parameters_format", "results_file", "results_format"),
)
# The keys of an output that say how to extract it from a command's files.
READER_KEYS = ("file", "regex", "column", "key", "python", "index")
# The keys of an output that say how to interpret its stored values, so a change repeats no run.
INTERPRETATION_KEYS = {"unit", "over", "span", "valid_range"}
# The entry of `solver.environment` with the `user:password` of a UM-Bridge server.
CREDENTIALS_VARIABLE = "UMBRIDGE_CREDENTIALS"

_URL_CREDENTIALS_PATTERN = re.compile(r"(https?://)([^/]*)@(.*)", re.IGNORECASE)


class FunctionObject(str):
    """The name `module:function` of a callable passed through the API, with the callable itself."""

    function: Callable[..., Any]


def _parse_function_reference(value: Any) -> str:
    if callable(value):
        definition = value if hasattr(value, "__name__") else type(value)
        reference = FunctionObject(f"{definition.__module__}:{definition.__name__}")
        reference.function = value
        return reference
    if not isinstance(value, str) or not re.fullmatch(r".+:[^:/\s]+", value):
        raise ConfigValueError(f"write 'file.py:function' or 'package.module:function', not {value!r}.")
    return value


def _convert_to_string(value: Any) -> Any:
    return str(value).lower() if isinstance(value, int | float) else value


def _validate_regex(value: str) -> str:
    try:
        re.compile(value)
    except re.error as error:
        raise ConfigValueError(
            f"not a regular expression: {error}. Put \\ before a literal bracket."
        ) from None
    return value


def _normalize_number_format(value: str) -> str:
    if not re.fullmatch(r"%?[-+ #0]*\d{0,2}(\.\d{1,2})?[eEfgG]", value):
        raise ConfigValueError(f"write a format such as '%.8e' or '%12.5f', not '{value}'.")
    return "%" + value.removeprefix("%")


def _normalize_encoding(value: str) -> str:
    try:
        "".encode(value)  # Unlike codecs.lookup, this rejects a codec that is not for text.
    except LookupError, ValueError:
        raise ConfigValueError(
            f"unknown encoding '{value}'. Use a name such as latin-1, cp1252 or utf-16."
        ) from None
    return codecs.lookup(value).name


def _normalize_url(value: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(value)
        is_plain = re.fullmatch(r"[!-~]+", value) and not re.search("[@?#]", value)
        if (
            is_plain
            and parts.scheme in ("http", "https")
            and (parts.hostname or "").encode("idna")
            and parts.port != 0
        ):
            return parts.geturl().rstrip("/")
    # The value is not quoted, since it may hold a password.
    raise ConfigValueError("write a URL such as http://localhost:4242, percent-encoded and with no query.")


def _validate_json(value: dict[str, Any]) -> dict[str, Any]:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ConfigValueError(f"this is sent as JSON, and cannot be: {error}.") from None


def _parse_limits(value: Any) -> Any:
    """Replace an infinite limit by None, which JSON can store."""
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ConfigValueError(f"write [lowest, highest], with null for no limit, not {value!r}.")
    return [None if limit == end else limit for limit, end in zip(value, (-math.inf, math.inf), strict=True)]


Text = Annotated[str, BeforeValidator(_convert_to_string)]
Name = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$"), BeforeValidator(_convert_to_string)]
Function = Annotated[str, PlainValidator(_parse_function_reference, json_schema_input_type=str)]


class SolverSection(Section):
    timeout: Annotated[Positive, Field(le=1e8)] | None = None
    """Seconds after which a run is killed and counts as failed."""
    retries: NonNegativeInt = 0
    """The number of times that a failed run is retried."""
    cores: Count = 1
    """Cores that one run uses. OMP_NUM_THREADS and similar variables are set to this."""
    environment: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Text] = Field(default_factory=dict)
    """Further environment variables. For a command, they may hold placeholders."""


class PluginSection(SolverSection):
    plugin: Name
    options: dict[str, Any] = Field(default_factory=dict)


class PythonSection(SolverSection):
    python: Function
    """`file.py:function` or `package.module:function`."""


class UmbridgeSection(SolverSection):
    umbridge: Annotated[str, AfterValidator(_normalize_url)]
    """The URL of a UM-Bridge server, such as http://localhost:4242."""
    model: Name | None = None
    """The name of the model. The default is the server's only one."""
    config: Annotated[dict[str, Any], AfterValidator(_validate_json)] = Field(default_factory=dict)
    """The model's own settings, sent with every request."""
    gradients: bool | None = None
    """Whether to request derivatives. By default they are requested if the model has them in few requests."""

    @model_validator(mode="before")
    @classmethod
    def _move_credentials(cls, value: Any) -> Any:
        """Move `user:password` from the URL to `environment`, whose values no study or job file stores."""
        match value:
            case {"umbridge": str(url)} if parts := _URL_CREDENTIALS_PATTERN.fullmatch(url):
                if isinstance(environment := value.get("environment", {}), Mapping):
                    environment = {**environment, CREDENTIALS_VARIABLE: parts[2]}
                return {**value, "umbridge": parts[1] + parts[3], "environment": environment}
        return value

    @model_validator(mode="after")
    def _validate_environment(self) -> Self:
        for name in self.environment.keys() - {CREDENTIALS_VARIABLE}:
            message = "a variable cannot be sent to a server. Set it there, or use 'solver.config'."
            raise ConfigValueError(message, "environment", name)
        return self


class FileMapping(Section):
    """A file that has another name in the run directory."""

    source: Name
    target: Name


Files = Annotated[
    list[Name | FileMapping],
    BeforeValidator(wrap_in_list, json_schema_input_type=list[str | FileMapping] | str),
]


class CommandSection(SolverSection):
    command: Name
    """A shell command, run in a new directory. It may hold placeholders."""
    templates: Files = Field(default_factory=list)
    """Files whose placeholders, such as {{ R }}, are filled in for each run."""
    files: Files = Field(default_factory=list)
    """Files or directories that are copied to each run directory."""
    links: Files = Field(default_factory=list)
    """Large files or directories that are linked instead. The solver must not write to them."""
    number_format: Annotated[str, AfterValidator(_normalize_number_format)] | None = None
    """How placeholders are written, such as '%.8e'. The default is the shortest exact form."""
    encoding: Annotated[str, AfterValidator(_normalize_encoding)] = DEFAULT_ENCODING
    """The encoding of the text files that the solver writes, such as latin-1 or utf-16."""
    exit_codes: Annotated[
        list[Annotated[int, Field(ge=0, le=255)]], Field(min_length=1), BeforeValidator(wrap_in_list)
    ] = Field(default_factory=lambda: [0])
    """The exit statuses of a successful run."""
    keep: Literal["all", "outputs", "failed"] = "all"
    """What is kept of a successful run's directory: all, the files that outputs are read from, or nothing."""
    protocol: Literal["dakota"] | None = None
    """Call the command as Dakota calls an analysis driver."""
    gradients: bool = False
    """Ask a Dakota driver for gradients too."""
    verbatim: bool = False
    """Do not append the names of the parameters file and the results file to a Dakota driver's command."""
    analysis_components: tuple[Annotated[Name, Field(pattern=r"^[^\n\r\x00]*$")], ...] = ()
    """Strings that a Dakota driver gets in its parameters file."""
    metadata: tuple[Annotated[str, Field(pattern=r"^\S+$")], ...] = ()
    """The labels of the metadata that a Dakota driver returns after its responses."""
    parameters_file: Name = "params.in"
    parameters_format: Literal["standard", "aprepro", "json"] = "standard"
    results_file: Name = "results.out"
    results_format: Literal["standard", "json"] | None = None
    """The default is json for a results file that starts with {, and otherwise standard."""

    @model_validator(mode="after")
    def _validate_dakota_keys(self) -> Self:
        for key in DAKOTA_KEYS:
            if not self.protocol and getattr(self, key) != type(self).model_fields[key].default:
                raise ConfigValueError(
                    "this key requires 'protocol: dakota'. Add that, or remove the key.", key
                )
        return self


class OutputSection(Section):
    """One output. For a command, `file` says where it is; alone, it reads every number in the file."""

    file: Name | None = None
    """A file in the run directory, or `stdout` or `stderr`."""
    regex: Annotated[Name, AfterValidator(_validate_regex)] | None = None
    """A pattern whose groups hold the numbers."""
    match: Literal["first", "last", "all"] = "last"
    """Which matches of the pattern are read."""
    column: Count | str | None = None
    """A table's column, by name or by number from 1."""
    key: Name | None = None
    """A path such as stress.max in a JSON, YAML, HDF5 or npz file."""
    python: Function | None = None
    """A function that gets the path of `file`, or else of the run directory, and returns the value."""
    index: int | None = None
    """Take only this entry of what was read: 0 is the first, -1 the last."""
    size: Count | None = None
    """The expected number of values. For a Dakota driver, the length of a field response."""
    unit: Unit | None = None
    """A label, such as mm. Values are never converted."""
    over: Name | None = None
    """The output with the time or frequency of each value. Its values and length may differ between runs."""
    span: tuple[Number, Number] | None = None
    """For the output that `over` names: the [lowest, highest] to model. A run that covers less has failed."""
    valid_range: Annotated[tuple[Number | None, Number | None], BeforeValidator(_parse_limits)] | None = None
    """[lowest, highest], with null for no limit. A run with a value outside it counts as failed."""

    @model_validator(mode="before")
    @classmethod
    def _accept_null(cls, value: Any) -> Any:
        return {} if value is None else value

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        for key in ("span", "valid_range"):
            lower, upper = getattr(self, key) or (None, None)
            if lower is not None and upper is not None and lower >= upper:
                raise ConfigValueError(f"{lower:g} is not below {upper:g}. Write [lowest, highest].", key)
        return self

    @model_validator(mode="after")
    def _validate_reader(self) -> Self:
        readers = [key for key in ("regex", "column", "key", "python") if getattr(self, key) is not None]
        if len(readers) > 1:
            raise ConfigValueError(f"give either '{readers[0]}' or '{readers[1]}', not both.", readers[1])
        if self.match != "last" and self.regex is None:
            raise ConfigValueError("this key requires 'regex'. Add that, or remove the key.", "match")
        return self


SOLVER_SECTIONS: dict[str, type[Section]] = {
    "plugin": PluginSection,
    "python": PythonSection,
    "command": CommandSection,
    "umbridge": UmbridgeSection,
}


def _get_solver_kind(value: Mapping[str, Any]) -> str:
    kinds = [key for key in value if key in SOLVER_SECTIONS]
    if len(kinds) == 1:
        return kinds[0]
    valid_keys = {key: None for section in SOLVER_SECTIONS.values() for key in section.model_fields}
    for key in value:
        if key not in valid_keys:
            raise ConfigValueError(f"unknown key '{key}'. {suggest_name(key, valid_keys)}", key)
    raise ConfigValueError(f"give exactly one of: {', '.join(SOLVER_SECTIONS)}.")


AnySolver = Annotated[SolverSection, make_tagged_union(SOLVER_SECTIONS, _get_solver_kind)]
