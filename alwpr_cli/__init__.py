"""Adaptive uncertainty quantification for expensive solvers."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from alwpr_cli.api import Study, fit, open_study

__all__ = ["Study", "fit", "open_study"]


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that the command line and the solver's workers start without it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from alwpr_cli import api

    return getattr(api, name)
