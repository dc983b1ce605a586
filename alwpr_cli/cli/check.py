"""`uqrun check`"""

from typing import Annotated

import typer

from alwpr_cli.cli.arguments import ConfigPath, Overrides


def check(
    config_path: ConfigPath,
    overrides: Overrides = None,
    gradients: Annotated[
        bool, typer.Option(help="Compare any gradients with finite differences, at two more runs per input.")
    ] = True,
) -> None:
    """Check a config, and run the solver once at the median input."""
    from alwpr_cli.config import load_config

    config = load_config(config_path, overrides or [])
    config.require_budget()

    from alwpr_cli.workflows.check import check_config

    for line in check_config(config, gradients):
        print(line, flush=True)
