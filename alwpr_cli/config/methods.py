"""The registry of surrogate methods. To add a method, list its options class in METHODS."""

from collections.abc import Mapping
from typing import Annotated, Any

from alwpr_cli.config.alwpr import AlwprOptions
from alwpr_cli.config.alwpr_gp import AlwprGpOptions
from alwpr_cli.config.bmars import BmarsOptions
from alwpr_cli.config.section import ConfigValueError, MethodOptions, make_tagged_union
from alwpr_cli.errors import suggest_name

METHODS: dict[str, type[MethodOptions]] = {
    options.model_fields["method"].default: options
    for options in (AlwprGpOptions, AlwprOptions, BmarsOptions)
}
DEFAULT_METHOD = "alwpr-gp"


def _select_method(section: Mapping[str, Any]) -> str:
    name = str(section.get("method", DEFAULT_METHOD))
    if name not in METHODS:
        raise ConfigValueError(f"unknown method '{name}'. {suggest_name(name, METHODS)}", "method")
    return name


SurrogateConfig = Annotated[MethodOptions, make_tagged_union(METHODS, _select_method)]
