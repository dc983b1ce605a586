"""Extraction of numbers from free-form solver output: all of them, or those that a pattern selects."""

import math
import re
from contextlib import suppress
from functools import cache

from alwpr_cli.execution.values import InvalidOutputError
from alwpr_cli.io.numerals import MINUS_SIGNS, NON_FINITE_NUMBER, get_valid_decimal_marks, parse_number
from alwpr_cli.io.text import COMMENT_MARKER, FAILURE_KEYWORD, find_failure_keyword

# Any dash or undecodable byte before a number may be its sign.
_DASHES = f"\\-{MINUS_SIGNS}\N{HYPHEN}-\N{HORIZONTAL BAR}\N{REPLACEMENT CHARACTER}"
_MISSING_VALUE = r"(?:NA|N/A|n/a|null|NULL|None|undefined|missing|\#[A-Z/0]+[!?]?)"

# A no-break space between digits is a thousands separator, so it does not end a token.
_TOKEN_PATTERN = re.compile(r"(?:[^\s,;:=\[\](){}\"'|]+|(?<=\d)[\xa0\u2009\u202f](?=\d))++")
_COMMENT_LINE_PATTERN = re.compile(rf"^[ \t]*{COMMENT_MARKER}.*", re.MULTILINE)
# A token that stands for a value. Any other is a label, such as "u1" or "m/s^2".
_VALUE_PATTERN = re.compile(
    r"[\W_]*\d|.*\W\d+\.\d|.*\0|(?i:[-+]?nan[qs]?\d*$)"
    rf"|(?:{NON_FINITE_NUMBER}|{_MISSING_VALUE}|[+.?{_DASHES}])$"
)
_DECIMAL_COMMA_PATTERN = re.compile(r"(?<![\w,+-])[-+]?\d+,\d+([eE][-+]?\d+)?(?![\w,])")
_COMMA_NUMERAL_PATTERN = re.compile(r"(?<![^\s;=:])[-+]?[\d.]+,[\d.,]*\d([eE][-+]?\d+)?(?![^\s;])")
_NUMBER_TAIL_PATTERN = re.compile(r"\.?[EDQ][-+]?(\d|\s|$)|\.?\d|\.?#[A-Z]|[-+]\d{3}(?![\d.])", re.IGNORECASE)
# The text before a digit that belongs to the same number. The hyphen in "step-3" is no sign.
_NUMBER_HEAD_PATTERN = re.compile(
    rf"(\d\.?|\d\.?[EDQ][-+]?|(?<![\w.])\.|(?<!\w)[{_DASHES}])\Z", re.IGNORECASE
)
_REGEX_TOKEN_PATTERN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|\((?:\?P<\w+>|\?)?|.", re.DOTALL)


def parse_value(token: str, allow_nan: bool = False) -> float:
    """Return the finite number in `token`. With `allow_nan`, as for a derivative, it may be NaN."""
    if allow_nan and token.lower().lstrip("+-") == "nan":
        return math.nan
    try:
        return parse_number(token)
    except ValueError as error:
        raise InvalidOutputError(str(error)) from None


def extract_all_numbers(text: str, allow_nan: bool) -> list[float]:
    """Return every number outside comment lines. A damaged value or a failure message is an error."""
    with suppress(ValueError):  # A large field is usually nothing but plain numbers.
        numbers = list(map(float, text.split()))
        if text.isascii() and "_" not in text and math.isfinite(sum(numbers)):
            return numbers
    numbers, text = [], _COMMENT_LINE_PATTERN.sub("", text)
    if keyword := find_failure_keyword(text):
        cause = f"the file says '{keyword[0][:40]}'; if that is harmless, read it by regex or column"
        raise _make_line_error(text, keyword.start(), cause)
    if match := _find_decimal_comma(text):
        raise _make_comma_error(text, match.start(), match[0])
    for token in _TOKEN_PATTERN.finditer(text):
        if _VALUE_PATTERN.match(token[0]):
            numbers.append(_parse_token(token, allow_nan))
    if not numbers:
        raise InvalidOutputError(f"the file holds no number, but '{' '.join(text[:60].split())}'")
    return numbers


def _find_decimal_comma(text: str) -> re.Match[str] | None:
    if "," not in text:
        return None
    if not re.search(r"\d\.|\.\d", text):
        return _DECIMAL_COMMA_PATTERN.search(text)
    # A line that is only "1,5", among lines with decimal points, is a row of a CSV file.
    for match in _COMMA_NUMERAL_PATTERN.finditer(text):
        if get_valid_decimal_marks(match[0]) and _get_line(text, match.start()) != match[0]:
            return match
    return None


def extract_matched_numbers(text: str, regex: str, selection: str, allow_nan: bool) -> list[float]:
    """Return the numbers in the groups of the "first", the "last" or "all" matches of `regex`.

    An occurrence whose value the groups cannot match, such as "lift = nan", counts and is an error.
    """
    pattern = re.compile(regex, re.MULTILINE)
    occurrences = list(_relax_groups(regex).finditer(text))
    if not occurrences:
        raise InvalidOutputError(f"nothing matches '{regex}'")
    numbers = []
    for occurrence in {"first": occurrences[:1], "last": occurrences[-1:], "all": occurrences}[selection]:
        match = pattern.search(text, occurrence.start())
        if match is None or match.start() >= max(occurrence.end(), occurrence.start() + 1):
            cause = f"the pattern does not match the value in '{_get_line(text, occurrence.end()):.60}'"
            raise _make_line_error(text, occurrence.end(), cause)
        for group in range(1, pattern.groups + 1) or [0]:
            if match[group] is not None:
                _validate_group(match, group)
                tokens = _TOKEN_PATTERN.finditer(text, *match.span(group))
                numbers += [_parse_token(token, allow_nan) for token in tokens] or [parse_value("")]
    return numbers


@cache
def _relax_groups(regex: str) -> re.Pattern[str]:
    """Return `regex` with groups that also match any number, or a placeholder for one."""
    parts, context = [], ""
    is_capturing: list[bool] = []  # for each open parenthesis
    for token in _REGEX_TOKEN_PATTERN.findall(regex):
        if token[0] == "(":
            is_capturing.append(token != "(?")
            parts.append(f"(?:{token}" if is_capturing[-1] else token)
        elif token == ")" and is_capturing and is_capturing.pop():
            parts.append(")|\0)")
        else:
            parts.append(token)
            context += token if len(token) == 1 and not any(is_capturing) else ""
    # Asterisks before a word are a banner, and not an overflowed field.
    alternatives = rf"(?<![A-Za-z*])(?!\*+[ ]*[A-Za-z]){NON_FINITE_NUMBER}(?![A-Za-z])"
    # Without a label, only the form of a number selects it, so other numbers are no occurrences.
    if re.search(r"[\w=:]", context):
        alternatives += rf"|[+{_DASHES}]?\.?\d[\d.]*(?:[EeDd][-+]?\d*)?"
        alternatives += rf"|(?:(?<=[=:])|(?<=[=:][ ]))(?:{_MISSING_VALUE}|{FAILURE_KEYWORD}\w*|$)"
    try:
        return re.compile("".join(parts).replace("|\0", f"|{alternatives}"), re.MULTILINE)
    except re.error:  # a group in a lookbehind, which must have a fixed width
        return re.compile(regex, re.MULTILINE)


def _validate_group(match: re.Match[str], group: int) -> None:
    """Refuse a group that holds only part of a number, or a number that may have a decimal comma."""
    text, value, (start, end) = match.string, match[group], match.span(group)
    # Adjacent groups split fixed-width fields on purpose.
    spans = [match.span(other) for other in range(1, match.re.groups + 1) if other != group]
    before = "" if any(start == stop for _, stop in spans) else text[max(0, start - 40) : start]
    after = "" if any(end == begin for begin, _ in spans) else text[end : end + 40]
    lacks_head = (
        (re.match(r"\.?\d", value) and _NUMBER_HEAD_PATTERN.search(before))
        or (re.match(r"\d*\.\d", value) and re.search(rf"[{_DASHES}]\Z", before))
        or (re.match(r"[-+]\d", value) and re.search(r"\d\.?[EeDd]\Z", before))
    )
    if lacks_head or (re.search(r"\d\.?\Z", value) and _NUMBER_TAIL_PATTERN.match(after)):
        token = re.split(r"\s", before)[-1] + value + re.split(r"\s", after)[0]
        raise _make_line_error(text, start, f"the pattern takes only '{value}' of '{token}'; use (\\S+)")
    for numeral in _COMMA_NUMERAL_PATTERN.finditer(value + (after if end == match.end() else "")):
        if numeral.start() < len(value) and get_valid_decimal_marks(numeral[0]):
            raise _make_comma_error(text, start, numeral[0])


def _parse_token(token: re.Match[str], allow_nan: bool) -> float:
    try:
        return parse_value(token[0], allow_nan)
    except InvalidOutputError as error:
        raise _make_line_error(token.string, token.start(), str(error)) from None


def _get_line(text: str, offset: int) -> str:
    end = text.find("\n", offset)
    return text[text.rfind("\n", 0, offset) + 1 : end if end >= 0 else None].strip()


def _make_line_error(text: str, offset: int, cause: str) -> InvalidOutputError:
    return InvalidOutputError(f"line {text.count('\n', 0, offset) + 1}: {cause}")


def _make_comma_error(text: str, offset: int, numeral: str) -> InvalidOutputError:
    remedy = "have the solver write decimal points (LC_ALL=C), or read it by column"
    return _make_line_error(text, offset, f"'{numeral}' may be one number or two; {remedy}")
