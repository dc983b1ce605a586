"""The command line: one small file per command, which imports heavy libraries only when it runs."""

from alwpr_cli.cli.app import main

__all__ = ["main"]
