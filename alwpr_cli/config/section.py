"""The base class, value types and validation error of all config sections."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, GetPydanticSchema, model_validator
from pydantic_core import core_schema

from alwpr_cli.errors import suggest_name

KeyPath = tuple[str | int, ...]


class ConfigValueError(ValueError):
    """A validation error at `key_path`, which is relative to the section being validated."""

    def __init__(self, message: str, *key_path: str | int) -> None:
        super().__init__(message)
        self.key_path = key_path


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ConfigValueError(f"write a number here, not '{str(value).lower()}'.")
    return value


def wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_reject_boolean)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_reject_boolean)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
NonNegativeInt = Annotated[int, Field(ge=0), BeforeValidator(_reject_boolean)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_reject_boolean)]
Unit = Annotated[str, Field(coerce_numbers_to_str=True)]
StringList = Annotated[list[str], BeforeValidator(wrap_in_list, json_schema_input_type=list[str] | str)]


class Section(BaseModel):
    """A mapping in the config. An unknown key is an error that names the nearest valid one."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, value: Any) -> Any:
        if isinstance(value, Mapping) and cls.model_config["extra"] == "forbid":
            for key in value:
                if key not in cls.model_fields:
                    raise ConfigValueError(f"unknown key '{key}'. {suggest_name(key, cls.model_fields)}", key)
        return value

    def to_json_data(self) -> dict[str, Any]:
        """Return the section as JSON data, with the defaults filled in."""
        return self.model_dump(mode="json", exclude_none=True)


class MethodOptions(Section):
    # The base of each method's `surrogate` section. `implementation` is the "module:class" of its
    # Surrogate, as text so that a method is imported only when a study uses it.
    implementation: ClassVar[str]
    method: str


def make_tagged_union(
    section_types: Mapping[str, type[Section]], select_type: Callable[[Mapping[str, Any]], str]
) -> Any:
    """Create the annotation of a tagged union of `section_types`.

    `select_type` returns the tag of a mapping, or raises ConfigValueError. Unlike a pydantic union,
    this reports only the errors of the selected type, each at its key.
    """

    def validate_section(value: Any) -> Section:
        if isinstance(value, Section):
            return value
        if not isinstance(value, Mapping):
            raise ConfigValueError(f"write a mapping here, as in {{key: value}}, not {value!r}.")
        return section_types[select_type(value)].model_validate(value)

    def build_json_schema(_schema: Any, handler: Any) -> Any:
        from pydantic import TypeAdapter

        return handler(TypeAdapter(reduce(operator.or_, section_types.values())).core_schema)

    serializer = core_schema.plain_serializer_function_ser_schema(Section.to_json_data)
    schema = core_schema.no_info_plain_validator_function(validate_section, serialization=serializer)
    return GetPydanticSchema(lambda *_: schema.copy(), build_json_schema)
