"""Removal of terminal escapes and of the values of `solver.environment` from a solver's messages."""

import re
from collections.abc import Mapping

from alwpr_cli.core.secrets import redact_secrets

# ECMA-48 control sequences, control strings and other escapes; then control characters and lone surrogates.
_CONTROL_PATTERN = re.compile(
    r"(\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b\n]*|\x1b[ -/]*[0-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
)


def sanitize_message(text: str, environment: Mapping[str, str]) -> str:
    """Return `text` without control sequences, and without the values of `environment`."""
    return redact_secrets(_CONTROL_PATTERN.sub("", re.sub(r"\r\n?", "\n", text)), environment.values())
