"""`uqrun predict`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from alwpr_cli.cli.arguments import OutputPath, PointsPath, validate_output_path


def predict(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study.")],
    points: PointsPath,
    output: OutputPath = None,
) -> None:
    """Predict the outputs, with standard deviations, at given points."""
    validate_output_path(output, study, points)

    from alwpr_cli.export.prediction_table import write_predictions
    from alwpr_cli.workflows.importing import read_points
    from alwpr_cli.workflows.training import open_fitted_study

    fitted = open_fitted_study(study)
    rows = read_points(points, fitted.model.inputs)
    if outside_counts := fitted.model.inputs.count_outside_support(rows):
        counts = ", ".join(f"{count} in {name}" for name, count in outside_counts.items())
        print(
            f"Some points lie outside the inputs' range ({counts}); those predictions extrapolate.",
            file=sys.stderr,
        )
    write_predictions(output, fitted.model.inputs, rows, fitted.layout, fitted.predict)
