"""Dakota's results file, in the standard and JSON formats."""

import json
import re
from typing import Any

from alwpr_cli.errors import suggest_name
from alwpr_cli.execution.values import InvalidOutputError
from alwpr_cli.io.numerals import NUMERAL_PATTERN

# The text of each function's value, and of the entries of each gradient that the file has.
type ResultTokens = tuple[list[str], list[list[str]]]

# A bracket that opens and closes inside a word, as in "u[0]", is part of a label.
_DERIVATIVES_START_PATTERN = re.compile(r"(?<!\S)\[|\[(?![^\s\]]*\])|\Z")
_GRADIENT_PATTERN = re.compile(r"\[([^\[\]]*)\]")


def parse_standard_results(text: str, function_labels: list[str], metadata_count: int) -> ResultTokens:
    """Parse the values with their optional labels, then gradients, Hessians and metadata, in that order."""
    start = next(_DERIVATIVES_START_PATTERN.finditer(text)).start()
    tokens, derivatives, known_labels = text[:start].split(), text[start:], set(function_labels)
    if text.lstrip()[:4].lower() == "fail" or "fail" in map(str.lower, set(tokens) - known_labels):
        raise InvalidOutputError(f"the driver reported '{' '.join(text.split()):.80}'")
    values, labels, is_label = [], [], True  # a label can only follow a value
    for token in tokens:
        # A damaged number, such as "1.2E" or "nan", is a value, so that it fails the run.
        is_label = not is_label and (token in known_labels or not NUMERAL_PATTERN.fullmatch(token))
        if not is_label:
            values.append(token)
        elif len(values) <= len(function_labels):
            labels.append(token)
    expected_count = len(function_labels) + (0 if derivatives else metadata_count)
    if len(values) != expected_count:
        remedy = "; declare any fields and metadata" if len(values) > expected_count else ""
        raise InvalidOutputError(f"wrong length: {len(values)} values instead of {expected_count}{remedy}")
    if labels != function_labels and sorted(labels) == sorted(function_labels):
        raise InvalidOutputError(
            f"the values are labelled {', '.join(labels):.200}; list 'outputs' in that order"
        )
    gradients = _GRADIENT_PATTERN.findall(derivatives.partition("[[")[0])
    return values[: len(function_labels)], [entries.split() for entries in gradients]


def parse_json_results(text: str, function_labels: list[str]) -> ResultTokens:
    """Parse an object whose `functions` and `gradients` are keyed by label. A number may be a string."""
    try:
        content = json.loads(text, parse_float=str, parse_int=str, parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise InvalidOutputError(f"not valid JSON: {error}") from None
    if isinstance(content, dict) and content.get("fail") not in (None, False, "false", "0"):
        raise InvalidOutputError("the driver reported 'fail'")
    functions, gradients = _get_object(content, "functions"), _get_object(content, "gradients")
    for label in function_labels:
        if label not in functions:
            suggestion = f". {suggest_name(label, functions)}" if functions else ""
            raise InvalidOutputError(f"'functions' has no '{label}'{suggestion}")
    arrays = [gradients.get(label) for label in function_labels]
    return (
        [str(functions[label]) for label in function_labels],
        [list(map(str, array)) for array in arrays if isinstance(array, list)],
    )


def _get_object(content: Any, key: str) -> dict[str, Any]:
    return content[key] if isinstance(content, dict) and isinstance(content.get(key), dict) else {}
