"""The parts that a page is made of. All their text is plain text, which the page escapes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from alwpr_cli.analysis.estimate import Estimate

# An estimate shows the digits that its interval determines, but this many at least, for a very wide one.
MIN_DIGIT_COUNT = 2
# And this many at most, for a nearly exact surrogate.
MAX_DIGIT_COUNT = 7


@dataclass(frozen=True)
class Value:
    """A formatted number with its formatted 95% interval."""

    text: str
    interval: str = ""


@dataclass(frozen=True)
class Finding:
    """A headline result, in large type. Consecutive findings stand side by side."""

    label: str
    value: Value
    note: str = ""


@dataclass(frozen=True)
class Paragraph:
    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class Table:
    """The first cell of a row is its heading. A table without rows is omitted."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Value]]
    caption: str = ""


@dataclass(frozen=True)
class Plot:
    file_stem: str  # for `--figures`
    title: str
    caption: str
    figure: Figure


type Block = Finding | Paragraph | Table | Plot


def format_number(value: float, digit_count: int = 4) -> str:
    """Format `value` to `digit_count` significant digits, with an exponent only outside [1e-3, 1e7)."""
    if value == 0 or not math.isfinite(value):
        return f"{value + 0.0:g}".replace("inf", "∞")
    mantissa, exponent = f"{value:.{digit_count - 1}e}".split("e")
    if not -3 <= int(exponent) < 7:
        return f"{mantissa}e{int(exponent)}"
    decimal_count = digit_count - 1 - int(exponent)
    return f"{round(value, decimal_count):.{max(decimal_count, 0)}f}"


def format_estimate(estimate: Estimate, unit: str = "", max_digit_count: int = MAX_DIGIT_COUNT) -> Value:
    """Format a scalar `estimate`, to about two digits of its interval's half-width."""
    value, low, high = map(float, estimate)
    if math.isnan(value):
        return Value("undefined")
    suffix = unit if unit in ("", "%") else f" {unit}"
    if low == high:
        return Value(f"{value + 0.0:.{max_digit_count}g}{suffix}")
    resolution = (high - low) / 4 if math.isfinite(high - low) else abs(value) / 10

    def format_rounded(number: float) -> str:
        if low < 0 < high and abs(number) < resolution / 10:
            return "0"
        with np.errstate(divide="ignore", invalid="ignore"):
            digit_count = np.floor(np.log10(abs(number))) - np.floor(np.log10(resolution)) + 2
        return format_number(
            number, int(np.clip(np.nan_to_num(digit_count), MIN_DIGIT_COUNT, max_digit_count))
        )

    text, low_text, high_text = map(format_rounded, (value, low, high))
    return Value(
        text + suffix,
        "within the last digit" if low_text == high_text else f"{low_text} to {high_text}{suffix}",
    )


def format_probability(estimate: Estimate, unit: str = "") -> Value:
    """Format a probability, with all the digits that set it apart from 1. The `unit` "%" gives percent."""
    nine_count = -math.floor(math.log10(1 - estimate.value)) if estimate.value < 1 else 0
    scaled = Estimate(*np.multiply(estimate, 100 if unit else 1))
    return format_estimate(scaled, unit, MIN_DIGIT_COUNT + max(1, nine_count))


def format_percentage(fraction: Estimate) -> Value:
    return format_probability(fraction, "%")


def join_names(names: Sequence[str], max_count: int = 4) -> str:
    """Return "a, b and c", or "a, b, c and 7 more" for more than `max_count` names."""
    if len(names) > max_count:
        names = [*names[: max_count - 1], f"{len(names) - max_count + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
