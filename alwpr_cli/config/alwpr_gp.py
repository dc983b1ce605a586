"""The options of `method: alwpr-gp`."""

from typing import ClassVar, Literal

from alwpr_cli.config.section import MethodOptions


class AlwprGpOptions(MethodOptions):
    implementation: ClassVar[str] = "alwpr_cli.surrogates.alwpr_gp.surrogate:AlwprGp"

    method: Literal["alwpr-gp"] = "alwpr-gp"
