"""The table of commands, and the conversion of errors and signals to exit statuses."""

import functools
import logging
import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import Annotated, Any

import typer

from alwpr_cli.cli.ask import ask
from alwpr_cli.cli.check import check
from alwpr_cli.cli.export import export
from alwpr_cli.cli.fit import fit
from alwpr_cli.cli.init import init
from alwpr_cli.cli.predict import predict
from alwpr_cli.cli.report import report
from alwpr_cli.cli.schema import schema
from alwpr_cli.cli.serve import serve
from alwpr_cli.cli.slurm import finished_runs, slurm
from alwpr_cli.cli.solve import solve
from alwpr_cli.cli.stats import stats
from alwpr_cli.cli.status import status
from alwpr_cli.cli.tell import tell
from alwpr_cli.cli.validate import validate
from alwpr_cli.errors import Interrupted, UqrunError
from alwpr_cli.execution.signals import STOP_SIGNALS

COMMANDS: list[Callable[..., None]] = [
    init,
    check,
    fit,
    ask,
    tell,
    stats,
    status,
    predict,
    solve,
    validate,
    export,
    serve,
    report,
    schema,
    slurm,
]


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"uqrun {version('alwpr-cli')}")
        raise typer.Exit


def _run_root_command(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Adaptive uncertainty quantification for expensive solvers.

    Start with 'uqrun init', then 'uqrun fit CONFIG' and 'uqrun stats --moments'.
    """


def _raise_interrupted(number: int, _frame: FrameType | None) -> None:
    # A second signal must not interrupt the termination of the solvers or the checkpoint.
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, lambda *_: None)
    raise Interrupted(f"stopped by {signal.Signals(number).name}. Run the same command again to resume.")


def _report_errors(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        try:
            command(**arguments)
        except UqrunError as error:
            print(f"uqrun: {'' if isinstance(error, Interrupted) else 'error: '}{error}", file=sys.stderr)
            raise typer.Exit(error.exit_status) from None

    return run_command


def create_app() -> typer.Typer:
    app = typer.Typer(
        callback=_run_root_command,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in COMMANDS:
        app.command()(_report_errors(command))
    app.command(hidden=True)(_report_errors(finished_runs))
    return app


def main() -> None:
    for stop_signal in STOP_SIGNALS:
        # A signal that nohup ignores stays ignored.
        if stop_signal == signal.SIGINT or signal.getsignal(stop_signal) != signal.SIG_IGN:
            signal.signal(stop_signal, _raise_interrupted)
    # Matplotlib warns about its font cache and a read-only home directory, which need no action.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    create_app()(prog_name="uqrun")
