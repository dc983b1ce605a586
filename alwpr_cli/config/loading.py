"""Loading and validation of a config file with `--set` overrides."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from alwpr_cli.config.distributions import fix_input
from alwpr_cli.config.document import MAX_BYTES, ConfigSource, parse_yaml
from alwpr_cli.config.schema import Config
from alwpr_cli.config.section import ConfigValueError, KeyPath
from alwpr_cli.errors import UsageError

# A longer list of errors usually has a single cause.
MAX_ERROR_COUNT = 10


def load_config(path: Path, overrides: Sequence[str] = ()) -> Config:
    """Read and validate the config file at `path`. Each of `overrides` is `key.path=value`."""
    if not path.is_file():
        raise UsageError(f"{path}: no such config file. Check the path, or write one with 'uqrun init'.")
    if path.suffix == ".h5":
        raise UsageError(f"{path}: this command takes the YAML config. Name the study with --study.")
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(
            f"{path}: a config is a YAML file of at most {MAX_BYTES} bytes. Is this the right file?"
        )
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path}: not UTF-8 text. Save the config as UTF-8.") from None
    source = ConfigSource(path, path.absolute().parent, text)
    return parse_config(parse_yaml(text, source), overrides, source)


def parse_config(data: Any, overrides: Sequence[str] = (), source: ConfigSource | None = None) -> Config:
    """Validate plain `data` after applying `overrides`. Errors are located through `source`."""
    source = source or ConfigSource()
    if not isinstance(data, dict):
        raise UsageError(
            f"{source.path}: a config has the keys inputs, solver and sampling. See 'uqrun init'."
        )
    data = {key: value for key, value in data.items() if value is not None or key not in Config.model_fields}
    for override in overrides:
        data = _apply_override(data, override, source)
    try:
        config = Config.model_validate(data)
    except ValidationError as error:
        raise UsageError("\n".join(_format_errors(error, data, source)[:MAX_ERROR_COUNT])) from None
    config._source = source
    if any(entry.field and entry.field.point_count is None for entry in config.inputs.values()):
        # A field's columns depend on its points. Only then is NumPy imported, by name, as for a method.
        inputs = dict(data["inputs"])
        for name, sizes in resolve_name("alwpr_cli.inputs.fields:resolve_fields")(config).items():
            inputs[name] = inputs[name] | {"field": inputs[name]["field"] | sizes}
        return parse_config(data | {"inputs": inputs}, source=source)
    return config


def _apply_override(data: dict[str, Any], override: str, source: ConfigSource) -> dict[str, Any]:
    dotted_key, separator, text = override.partition("=")
    keys = tuple(dotted_key.strip().split("."))
    if not separator or not all(keys):
        raise UsageError(f"--set {override}: write KEY=VALUE, as in --set sampling.max_runs=800.")
    value = parse_yaml(text, ConfigSource(Path(f"--set {override}")))
    source.overrides[keys] = override

    def replace_value(section: Any, depth: int) -> Any:
        if depth == len(keys):
            is_input = keys[0] == "inputs" and depth == 2 and isinstance(section, dict)
            try:
                return (
                    fix_input(section, value) if is_input and isinstance(value, int | float | str) else value
                )
            except ValueError as error:
                raise UsageError(f"--set {override}: {error}") from None
        if not isinstance(section, dict | None):
            raise UsageError(f"--set {override}: {'.'.join(keys[:depth])} has no keys. Set it as a whole.")
        section = section or {}
        return {**section, keys[depth]: replace_value(section.get(keys[depth]), depth + 1)}

    return replace_value(data, 0)


def _format_errors(error: ValidationError, data: Any, source: ConfigSource) -> list[str]:
    """Return one message per key path. For a union, report the branch with the deepest path."""
    messages: dict[KeyPath, str] = {}
    for details in error.errors():
        cause = details.get("ctx", {}).get("error")
        suffix = cause.key_path if isinstance(cause, ConfigValueError) else ()
        messages.setdefault((*_get_key_path(details["loc"], data), *suffix), _describe_error(details))
    parent_paths = {keys[:depth] for keys in messages for depth in range(1, len(keys))}
    return [
        source.format_error(keys, message) for keys, message in messages.items() if keys not in parent_paths
    ]


def _get_key_path(location: KeyPath, data: Any) -> KeyPath:
    """Return the keys of `location` that exist in `data`, without pydantic's union branch names."""
    keys = []
    for key in location:
        if key in (data if isinstance(data, dict) else range(len(data) if isinstance(data, list) else 0)):
            keys.append(key)
            data = data[key]
    return tuple(keys)


def _describe_error(details: ErrorDetails) -> str:
    match details["type"]:
        case "value_error":
            return str(details["ctx"]["error"])
        case "missing" if isinstance(details["loc"][-1], str):
            return f"the key '{details['loc'][-1]}' is missing. Add it."
        case "missing":
            return "this list is too short. Add the missing item."
        case "model_type" | "dict_type":
            expected = "should be a mapping, as in {key: value}"
        case _:
            expected = details["msg"].removeprefix("Input ")
    actual = "empty" if details["input"] is None else f"{details['input']!r:.60}"
    return f"{expected}, but is {actual}."
