"""YAML as plain data, with the line of every key. Scalars follow YAML 1.2: 1e-7 is a number, `no` a word."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import yaml

from alwpr_cli.config.section import KeyPath
from alwpr_cli.errors import UsageError

# Far above any real config, and low enough to reject an oversized file or alias expansion quickly.
MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUE_COUNT = 200_000

_KEYWORDS: dict[str, Any] = {"": None, "~": None, "null": None, "true": True, "false": False}
_KEYWORDS |= {".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}
_INTEGER_PATTERN = re.compile(r"[-+]?\d{1,30}")
_FLOAT_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


@dataclass
class ConfigSource:
    """The origin of a config, for error messages and relative paths."""

    path: Path = Path("config")
    directory: Path = field(default_factory=Path.cwd)
    text: str = ""
    lines: dict[KeyPath, int] = field(default_factory=dict)
    overrides: dict[KeyPath, str] = field(default_factory=dict)  # each `--set`, verbatim

    def format_error(self, keys: KeyPath, message: str) -> str:
        """Format `file:line: key.path: message`, with the line of the deepest of `keys` in the file."""
        location = str(self.path)
        for depth in range(len(keys) + 1):
            if keys[:depth] in self.lines:
                location = f"{self.path}:{self.lines[keys[:depth]]}"
        for overridden, override in self.overrides.items():
            is_overridden = keys[: len(overridden)] == overridden
            if is_overridden or (keys == overridden[: len(keys)] and keys not in self.lines):
                location = f"--set {override}"
        return ": ".join(filter(None, [location, ".".join(map(str, keys)), message]))


def parse_yaml(text: str, source: ConfigSource) -> Any:
    """Parse `text` into plain data, and record the line of each key in `source.lines`."""
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    try:
        root = yaml.compose(text, Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        raise UsageError(_format_syntax_error(error, source.path)) from None
    except yaml.YAMLError as error:
        raise UsageError(f"{source.path}: not YAML text ({error}). Save it as UTF-8.") from None
    except RecursionError:
        raise UsageError(f"{source.path}: nested more than {MAX_DEPTH} deep. Flatten it.") from None
    if root is None:
        return None
    source.lines[()] = root.start_mark.line + 1
    return _NodeConverter(source).convert_node(root, ())


def _format_syntax_error(error: yaml.MarkedYAMLError, path: Path) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    remedy = "Check the indentation and brackets, and quote text that contains ': ', '#' or '{{'."
    if "'\\t'" in str(error.problem):
        remedy = "Use spaces, not tabs."
    elif "escape" in str(error.problem):
        remedy = "Put text with backslashes in single quotes."
    return f"{path}:{line}: not valid YAML: {error.problem}{context}. {remedy}"


def _convert_scalar(node: yaml.ScalarNode) -> Any:
    text = node.value
    if node.style:
        return text
    if _INTEGER_PATTERN.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT_PATTERN.fullmatch(text) else _KEYWORDS.get(text.lower(), text)


@dataclass
class _NodeConverter:
    source: ConfigSource
    value_count: int = 0

    def convert_node(self, node: yaml.Node, keys: KeyPath) -> Any:
        self.value_count += 1
        if len(keys) > MAX_DEPTH or self.value_count > MAX_VALUE_COUNT:
            message = f"the limits are {MAX_VALUE_COUNT} values and {MAX_DEPTH} levels. Check the aliases."
            self._raise_error(keys[:1], message)
        if isinstance(node, yaml.ScalarNode):
            return _convert_scalar(node)
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, keys)
        for index, item in enumerate(node.value):
            self.source.lines[*keys, index] = item.start_mark.line + 1
        return [self.convert_node(item, (*keys, index)) for index, item in enumerate(node.value)]

    def _convert_mapping(self, node: yaml.MappingNode, keys: KeyPath) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                self._raise_error(keys, "text that starts with '{{' needs quotes around it.")
            key_path, lines = (*keys, key.value), self.source.lines
            first_line, lines[key_path] = lines.get(key_path), key.start_mark.line + 1
            if key.value in mapping:
                self._raise_error(key_path, f"repeated key, first on line {first_line}. Keep one.")
            mapping[key.value] = self.convert_node(value, key_path)
        merged = mapping.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                self._raise_error((*keys, "<<"), "only a mapping can be merged.")
            mapping = defaults | mapping
        return mapping

    def _raise_error(self, keys: KeyPath, message: str) -> NoReturn:
        raise UsageError(self.source.format_error(keys, message))
