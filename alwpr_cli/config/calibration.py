"""The `calibrate` section."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, PlainValidator

from alwpr_cli.config.section import ConfigValueError, Section, StringList
from alwpr_cli.io.numerals import parse_number

INFER = "infer"

_ENTRY_PATTERN = re.compile(r"(.+)\[(\d{1,9})\]")


def split_column_name(name: str) -> tuple[str, int | None]:
    """Split `u[12]` into "u" and 12. A name without an index has None."""
    return (match[1], int(match[2])) if (match := _ENTRY_PATTERN.fullmatch(name)) else (name, None)


def _validate_std(value: Any, *key_path: str) -> float | str:
    """Return a positive number, a percentage such as "2.0%", or INFER."""
    text = str(value).strip()
    if text == INFER:
        return INFER
    try:
        number = parse_number(text.removesuffix("%").strip())
    except ValueError:
        number = 0
    if number <= 0:
        remedy = f"Write a positive number, a percentage of the measured value such as 2%, or '{INFER}'."
        raise ConfigValueError(f"{value!r} is not a standard deviation. {remedy}", *key_path)
    return f"{number}%" if text.endswith("%") else number


def _validate_stds(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return _validate_std(value)
    stds = {str(name): _validate_std(std, name) for name, std in value.items()}
    for name, std in stds.items():
        output_name, index = split_column_name(name)
        if index is not None and INFER in (std, stds.get(output_name)):
            raise ConfigValueError(f"'{INFER}' applies to all of '{output_name}'. Remove this entry.", name)
    return stds


type _Stds = float | str | dict[str, float | str]
Stds = Annotated[_Stds, PlainValidator(_validate_stds, json_schema_input_type=_Stds)]


def get_std(stds: _Stds | None, column_name: str) -> float | str | None:
    """Return what `noise` or `discrepancy` sets for a column such as `y` or `u[12]`, or None."""
    if isinstance(stds, dict):
        return stds.get(column_name, stds.get(split_column_name(column_name)[0]))
    return stds


class Calibrate(Section):
    measurements: str
    """A table with a row per experiment. A column that names an input is a known condition."""
    noise: Stds = INFER
    """The std of the measurement error: a number, a percentage or `infer`; for all outputs or by name."""
    discrepancy: Stds | None = None
    """The std of the solver's systematic error, in the same form as `noise`. By default there is none."""
    parameters: Annotated[StringList, Field(min_length=1)] | None = None
    """The inputs to infer. By default, every uncertain input that is not a column of the measurements."""
