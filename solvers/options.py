"""Validation of the shipped plugins' options."""

import json
import math
from collections.abc import Collection


def validate_choice(name: str, value: object, choices: Collection[object]) -> None:
    # Types are compared because 1 == True and 2 == 2.0.
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        valid_values = ", ".join(json.dumps(choice).strip('"') for choice in choices)
        raise ValueError(f"{name} must be one of {valid_values}, not {value!r}.")


def validate_count(name: str, value: object, low: int, high: int) -> None:
    if type(value) is not int or not low <= value <= high:
        raise ValueError(f"{name} must be an integer from {low} to {high}, not {value!r}.")


def validate_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
