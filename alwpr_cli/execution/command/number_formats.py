"""Formatting of the numbers in a template, with checks that the solver reads the intended values."""

import math
import re
import string
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count, islice
from typing import Any

import numpy as np

# CalculiX and other Fortran readers silently drop what follows this many characters of a number.
MAX_WIDTH = 20
# The narrowest real field of common card formats. A smaller width without padding, as in '%1.8e' or
# '%03d', does not denote a field.
MIN_FIELD_WIDTH = 8
# A format may merge this fraction of the trial values. For a normal input, that allows a resolution of
# about 0.15 standard deviations, which adds 0.2% to the variance.
MAX_MERGED_FRACTION = 0.25

_PRINTF_PATTERN = re.compile(r"%(?!%)(?P<key>\(\w+\))?[-+ #0]*(?P<width>\d*)[*.\d]*[hlL]?[a-zA-Z]|%%")
_FORMAT_WIDTH_PATTERN = re.compile(r"(?:.?[<>=^])?[-+ z#0]*(\d*)")
_INTEGER_FORMAT_PATTERN = re.compile(r"([di]|\.0f)\}?$")
_NEGATIVE_SUFFIX_PATTERN = re.compile(r"(?<![\w.)])-[\d.]+([eE][-+]?\d+)?\s*$")

# The line of an expression in its template, then numbers that tell it from the others.
type Location = tuple[int, ...]
# The value and the text of each number that was written, by location and format.
type FormatLog = dict[tuple[Location, str], list[tuple[float, str]]]


class PlaceholderError(Exception):
    """The placeholder on `line` would give the solver another number than the template denotes."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def format_float(number: float) -> str:
    """Return the shortest exact form with a decimal point, rounded only if it exceeds MAX_WIDTH."""
    text, decimals = float.__repr__(number), 15
    while len(text) > MAX_WIDTH:
        text, decimals = f"{number:.{decimals}e}", decimals - 1
    return text if "." in text else text.replace("e", ".0e")


class NumberFormatter:
    """The Jinja filters that write numbers. `number_format` is the printf format for floats, if any."""

    def __init__(self, number_format: str | None) -> None:
        self._number_format = number_format
        self.log: FormatLog | None = None  # set only during a trial

    def format_value(self, value: Any, location: Location) -> str:
        """Return the text of a placeholder's value. The entries of an array are separated by spaces."""
        if isinstance(value, np.ndarray):
            return " ".join(self.format_items(value.ravel().tolist(), location))
        if not isinstance(value, float):
            return str(value)
        if self._number_format:
            return self.apply_modulo(self._number_format, value, location)
        return format_float(_require_finite(value))

    def format_items(self, items: Any, location: Location) -> list[str]:
        return [self.format_value(item, (*location, index)) for index, item in enumerate(items)]

    def apply_modulo(self, left: Any, right: Any, location: Location) -> Any:
        """Return `left % right`, and validate each conversion if `left` is a printf format."""
        result = left % right
        arguments = iter(right if isinstance(right, tuple) else [right])
        for match in _PRINTF_PATTERN.finditer(left) if isinstance(left, str) else ():
            if match[0] != "%%":
                key, conversion = match["key"], match[0].replace(match["key"] or "", "")
                *sizes, value = [right[key[1:-1]]] if key else islice(arguments, conversion.count("*") + 1)
                if not sizes:
                    field = (*location, match.start())
                    self._validate_field(value, conversion, match["width"], conversion.__mod__, field)
        return result

    def apply_format_method(self, text: str, location: Location, /, *args: Any, **kwargs: Any) -> str:
        """Return `text.format(*args, **kwargs)`, and validate each field."""
        formatter, indices = string.Formatter(), count()

        def format_field(value: Any, format_spec: str) -> str:
            field, width = f"{{:{format_spec}}}", _FORMAT_WIDTH_PATTERN.findall(format_spec)[0]
            self._validate_field(value, field, width, field.format, (*location, next(indices)))
            return format(value, format_spec)

        formatter.format_field = format_field  # type: ignore[method-assign]
        return formatter.vformat(text, args, kwargs)

    def _validate_field(
        self, value: Any, field: str, width: str, convert: Callable[[Any], str], location: Location
    ) -> None:
        if not isinstance(value, float | int):
            return
        text = convert(_require_finite(value))
        if width and len(text) > int(width) and (int(width) >= MIN_FIELD_WIDTH or " " in convert(0)):
            raise PlaceholderError(
                location[0],
                f"the format '{field}' writes {text.strip()} in {len(text)} characters, which overflows its "
                f"width of {width}. Use a format that fits, or omit the width if the solver needs none.",
            )
        if self.log is not None:
            self.log.setdefault((location, field), []).append((value, text))


def _require_finite(number: float) -> float:
    if not math.isfinite(number):
        raise ValueError(f"a formula evaluates to {number}")
    return number


def validate_precision(logs: Sequence[FormatLog]) -> None:
    """Raise PlaceholderError if a format erases a value or its variation. `logs` has one log per trial."""
    samples: dict[tuple[Location, str], dict[int, dict[float, str]]] = defaultdict(lambda: defaultdict(dict))
    for log in logs:
        for key, numbers in log.items():
            for iteration, (value, text) in enumerate(numbers):
                samples[key][iteration][value] = text
    for (location, field), iterations in samples.items():
        max_merged = len(logs) if _INTEGER_FORMAT_PATTERN.search(field) else MAX_MERGED_FRACTION * len(logs)
        # Some iterations of a loop may round to zero by design, as in the tail of a load profile.
        if all(
            len(texts) - len({*texts.values()}) > max_merged
            or (all(texts) and not re.search("[1-9]", "".join(texts.values())))
            for texts in iterations.values()
        ):
            value, text = min(iterations[0].items(), key=lambda item: abs(item[0]))
            raise PlaceholderError(
                location[0],
                f"the format '{field}' has too few digits for its values: it writes {value:.15g} as "
                f"{text.strip()}. Use more digits or an exponent, or round() if the rounding is intended.",
            )


def prepend_minus(text: str) -> str:
    """Return `-` followed by `text`. Two minus signs become `+`, since few programs read `--1.5` as 1.5."""
    return "+" + text[1:] if re.match(r"-\.?\d", text) else "-" + text


def reject_negative_base(text: str, operator: str, line: int) -> str:
    """Return `text`, which precedes the solver's power `operator`, unless it ends in a negative number."""
    if match := _NEGATIVE_SUFFIX_PATTERN.search(text):
        raise PlaceholderError(
            line,
            f"the placeholder before '{operator}' can be negative ({match[0].strip()}), and the power would "
            f"apply before its sign. Put it in parentheses, as in ({{{{ x }}}}){operator}2.",
        )
    return text
