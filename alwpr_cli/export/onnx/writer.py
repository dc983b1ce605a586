"""The entry point of the export. Unlike the other modules, it can be imported without the onnx library."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.config.methods import DEFAULT_METHOD
from alwpr_cli.errors import UsageError
from alwpr_cli.io.files import write_atomically


def write_surrogate(path: Path, fitted: FittedStudy) -> None:
    """Write the surrogate of `fitted` to the ONNX file `path`, or raise UsageError."""
    if (method := fitted.study.config.surrogate.method) != DEFAULT_METHOD:
        raise UsageError(
            f"only the method {DEFAULT_METHOD} is exported to ONNX, and this study uses {method}. Set "
            f"'surrogate: {{method: {DEFAULT_METHOD}}}' and run 'uqrun fit' again, which keeps the runs; "
            "or share this surrogate with 'uqrun serve'."
        )
    if find_spec("onnx") is None:
        command = shlex.join([sys.executable, "-m", "pip", "install", "onnx"])
        raise UsageError(f"--surrogate needs the onnx library, from the extra 'onnx'. Install it: {command}")
    from alwpr_cli.export.onnx.model import build_model

    content = build_model(fitted).SerializeToString()
    with write_atomically(path) as file:
        file.write(content)
