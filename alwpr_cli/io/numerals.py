"""Parsing of numbers in C, Fortran and locale-specific notation."""

import math
import re
from collections.abc import Iterable

# Word processors and typesetting programs replace the hyphen-minus with these.
MINUS_SIGNS = "\N{MINUS SIGN}\N{EN DASH}"
# Includes the output of Microsoft's C library ("1.#QNAN", "-nan(ind)") and Fortran's field overflow.
NON_FINITE_NUMBER = r"(?i:[-+]?(?:nan[qs]?(?:\(\w*\))?|inf(?:inity)?|1\.#[a-z]+\d*|\*+))"
MISSING_VALUES = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-"}

# Fortran writes D or Q for E, and omits the letter before a three-digit exponent.
_NUMBER_PATTERN = re.compile(
    r"(?P<digits>[-+]?(?:\d+\.?\d*|\.\d+))(?:[EDQ](?P<exponent>[-+]?\d+))?"
    r"|(?P<mantissa>[-+]?\d*\.\d+)(?P<bare_exponent>[-+]\d{3})",
    re.IGNORECASE | re.ASCII,
)
# The integer part of a number with thousands separators, by decimal mark.
_GROUPED_INTEGERS = {
    decimal_mark: rf"[1-9]\d{{0,2}}(?:[{separator}'\N{{RIGHT SINGLE QUOTATION MARK}}\s]\d{{3}})+"
    for decimal_mark, separator in (".,", ",.")
}
_LOCALIZED_PATTERNS = {
    mark: re.compile(
        rf"[-+{MINUS_SIGNS}]?(?:{integer}|\d+|(?=[{mark}]\d))(?:[{mark}]\d*)?(?:[EDQ][-+]?\d+)?", re.I
    )
    for mark, integer in _GROUPED_INTEGERS.items()
}
# Matches a number in any notation, even if it is truncated or not finite.
NUMERAL_PATTERN = re.compile(
    rf"[-+{MINUS_SIGNS}]?(?:\d*\.\d+[-+]\d+|(?:\d+[.,]?\d*|[.,]\d+)(?:[EDQ][-+]?\d*)?)"
    rf"|{'|'.join(pattern.pattern for pattern in _LOCALIZED_PATTERNS.values())}|{NON_FINITE_NUMBER}",
    re.IGNORECASE,
)


def parse_number(text: str) -> float:
    """Return the finite number that is all of `text`, or raise ValueError with the cause."""
    token = _replace_minus_signs(text.strip())
    if match := _NUMBER_PATTERN.fullmatch(token):
        exponent = match["exponent"] or match["bare_exponent"] or 0
        if math.isfinite(value := float(f"{match['digits'] or match['mantissa']}e{exponent}")):
            return value
    unsigned = token.lower().lstrip("+-")
    if match or unsigned in ("inf", "infinity"):
        cause = "is infinite"
    elif unsigned.startswith("nan"):
        cause = "is NaN, not a number"
    elif unsigned.startswith("*"):
        cause = "is a number too wide for its Fortran format"
    elif _NUMBER_PATTERN.fullmatch(token + "0"):
        cause = "is a truncated number" if token else "is empty"
    else:
        cause = "is not a number"
    raise ValueError(f"'{token[:40]}' {cause}")


def _replace_minus_signs(token: str) -> str:
    return token if token.isascii() else re.sub(f"[{MINUS_SIGNS}]", "-", token)


def get_valid_decimal_marks(cell: str) -> str:
    """Return the decimal marks, of "." and ",", with which `cell` is a number."""
    return "".join(mark for mark, pattern in _LOCALIZED_PATTERNS.items() if pattern.fullmatch(cell))


def infer_decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks of the cells that are a number with only one of them."""
    return set(map(get_valid_decimal_marks, cells)) & {".", ","}


def parse_localized_number(cell: str, decimal_marks: set[str]) -> float:
    """Parse a number that may have a decimal comma or thousands separators, or raise ValueError.

    Args:
        cell: The text of the number.
        decimal_marks: The marks that related cells use. A cell such as "1,234" needs exactly one.
    """
    marks = set(get_valid_decimal_marks(cell))
    if len(marks) == 2 and (mark := re.search("[.,]", cell)):
        if len(decimal_marks) != 1:
            raise ValueError(f"'{cell}' is ambiguous, since '{mark[0]}' may mark decimals or thousands")
        marks = decimal_marks
    if marks:
        separator = "." if marks == {","} else ","
        cell = re.sub(rf"[{separator}'\N{{RIGHT SINGLE QUOTATION MARK}}\s]", "", cell).replace(",", ".")
    return parse_number(cell)
