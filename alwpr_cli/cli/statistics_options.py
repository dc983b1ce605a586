"""The options that `uqrun stats` and `uqrun report` share."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from alwpr_cli.errors import UsageError
from alwpr_cli.io.numerals import parse_number

if TYPE_CHECKING:
    from alwpr_cli.analysis.statistics import StatisticsRequest


def create_request(
    moments: Annotated[
        bool, typer.Option("--moments", help="Mean, variance, std, skewness and kurtosis. The default.")
    ] = False,
    sobol: Annotated[
        bool, typer.Option("--sobol", help="Sobol indices; Shapley effects where inputs are correlated.")
    ] = False,
    quantiles: Annotated[
        list[str] | None, typer.Option("--quantiles", metavar="LEVELS", help="Quantiles, as in 0.05,0.95.")
    ] = None,
    pdf: Annotated[bool, typer.Option("--pdf", help="Probability densities.")] = False,
    exceed: Annotated[
        list[str] | None,
        typer.Option(
            "--exceed", metavar="EVENT", help="The probability of an event, as in 'y>3.5 and u[12]<0'."
        ),
    ] = None,
    yield_: Annotated[
        bool, typer.Option("--yield", help="The probability of meeting all the config's specs, and each one.")
    ] = False,
    tolerances: Annotated[
        bool,
        typer.Option(
            "--tolerances", help="The effect of halving each input's spread on those probabilities."
        ),
    ] = False,
    failed_as: Annotated[
        Literal["unknown", "event"],
        typer.Option(
            "--failed-as", help="Whether a failed run counts as the event, or as out of specification."
        ),
    ] = "unknown",
    covariance: Annotated[
        bool, typer.Option("--covariance", help="Covariances and correlations between outputs.")
    ] = False,
    optimum: Annotated[
        bool, typer.Option("--optimum", help="The best design for the config's objective and constraints.")
    ] = False,
    posterior: Annotated[
        bool,
        typer.Option(
            "--posterior", help="The calibrated inputs. Other statistics then use them, not the prior."
        ),
    ] = False,
    output_names: Annotated[
        list[str] | None,
        typer.Option(
            "--output-name", metavar="NAME", help="Only this output or entry, as in u[12]. Repeatable."
        ),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="What if the inputs were different, as in inputs.R.std=80."
        ),
    ] = None,
) -> "StatisticsRequest":  # noqa: UP037 (`inspect.signature` evaluates it before the import)
    """Convert the options to a request. Each parameter is an option of both commands."""
    try:
        levels = [parse_number(level) for text in quantiles or () for level in text.split(",")]
    except ValueError as error:
        raise UsageError(f"--quantiles: {error}. Write levels as in 0.05,0.95.") from None

    from alwpr_cli.analysis.statistics import StatisticsRequest

    return StatisticsRequest(
        moments,
        sobol,
        levels,
        pdf,
        exceed or (),
        covariance,
        output_names or (),
        overrides or (),
        yield_=yield_,
        tolerances=tolerances,
        failed_as=failed_as,
        optimum=optimum,
        posterior=posterior,
    )


def add_statistics_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter `get_request` of `command` by the parameters of `create_request`.

    `command` calls `get_request()` once its own arguments are valid, since that imports NumPy.
    """
    options, signature = inspect.signature(create_request).parameters, inspect.signature(command)

    @functools.wraps(command)
    def run_command(*positional: Any, **arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in options.keys() & arguments.keys()}
        command(functools.partial(create_request, **values), *positional, **arguments)

    _, study, *others = signature.parameters.values()
    run_command.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=[study, *options.values(), *others]
    )
    return run_command
