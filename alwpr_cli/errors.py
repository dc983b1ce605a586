"""The errors that users see as a message and an exit status, never as a traceback."""

import difflib
from collections.abc import Iterable


class UqrunError(Exception):
    """The work failed. The message names the location and the remedy."""

    exit_status = 1


class UsageError(UqrunError):
    """An error in the command line, the config or a file that they name."""

    exit_status = 2


class Interrupted(UqrunError):
    """A signal or a time limit stopped the work, and the same command resumes it."""

    exit_status = 75


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return the remedy for an unknown `name`: the most similar of `valid_names`, or else a list of them."""
    names_by_key = {valid_name.casefold(): valid_name for valid_name in valid_names}
    if matches := difflib.get_close_matches(name.casefold(), names_by_key, n=1):
        return f"Did you mean '{names_by_key[matches[0]]}'?"
    names = list(names_by_key.values())
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
