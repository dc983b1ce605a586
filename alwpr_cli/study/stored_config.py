"""The config as a study stores it: without the values of `solver.environment`, which hold licence keys."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from alwpr_cli.config import Config, parse_config
from alwpr_cli.config.solver import INTERPRETATION_KEYS
from alwpr_cli.core.secrets import REDACTED, digest_secret, redact_secrets
from alwpr_cli.errors import UsageError

# The sections that say how the solver is run. A reader of a study needs none of their values.
EXECUTION_SECTIONS = ("solver", "execution", "slurm")

# The source text of a scalar includes its anchor and tag, and for a block scalar the final line breaks.
_SCALAR_SOURCE_PATTERN = re.compile(r"((?:[&!]\S*\s+)*).*?(\s*)", re.DOTALL)


def parse_stored_config(settings: dict[str, Any], overrides: Sequence[str] = ()) -> Config:
    """Parse the `settings` of a study with `--set` `overrides`, even if its solver is no longer valid."""
    try:
        return parse_config(settings, overrides)
    except UsageError:
        if "solver" not in settings:
            raise
    # Only the existence of a solver matters to a reader; a fit replaces the stored config with the user's.
    remaining = {key: value for key, value in settings.items() if key not in EXECUTION_SECTIONS}
    outputs = settings.get("outputs")
    if isinstance(outputs, Mapping):
        outputs = {
            name: {key: section[key] for key in INTERPRETATION_KEYS & section.keys()}
            for name, section in outputs.items()
        }
    return parse_config(remaining | {"solver": {"python": "stored:solver"}, "outputs": outputs}, overrides)


def redact_config(settings: dict[str, Any], text: str) -> tuple[dict[str, Any], str, list[str]]:
    """Return `settings` and their YAML `text` without the values of `solver.environment`, and those values.

    The text may have other values than the settings, since `--set` overrides it.
    """
    environment = settings.get("solver", {}).get("environment", {})
    root = yaml.compose(text.replace("\N{NO-BREAK SPACE}", " "), Loader=yaml.BaseLoader)
    nodes = [node for node in _find_nodes(root, ("solver", "environment", None)) if node.id == "scalar"]
    spans = {(node.start_mark.index, node.end_mark.index) for node in nodes if node.value}
    secrets = [*environment.values(), *(node.value for node in nodes)]
    for start, end in sorted(spans, reverse=True):
        replacement = _SCALAR_SOURCE_PATTERN.fullmatch(text, start, end)
        assert replacement
        text = f"{text[:start]}{replacement[1]}{REDACTED}{replacement[2]}{text[end:]}"
    if environment:
        settings = settings | {
            k: _redact_data(settings[k], secrets) for k in ("solver", "slurm") if k in settings
        }
        settings["solver"]["environment"] = {n: digest_secret(n, value) for n, value in environment.items()}
    return settings, redact_secrets(text, secrets), secrets


def _find_nodes(node: yaml.Node | None, keys: tuple[str | None, ...]) -> Iterator[Any]:
    """Yield the nodes at the path `keys` below `node`, following merge keys. None matches any key."""
    if not keys:
        yield node
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _find_nodes(item, keys)
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            if key.value == "<<":
                yield from _find_nodes(value, keys)
            elif keys[0] in (None, key.value):
                yield from _find_nodes(value, keys[1:])


def _redact_data(data: Any, secrets: list[str]) -> Any:
    if isinstance(data, Mapping):
        return {key: _redact_data(value, secrets) for key, value in data.items()}
    if isinstance(data, list):
        return [_redact_data(item, secrets) for item in data]
    return redact_secrets(data, secrets) if isinstance(data, str) else data
