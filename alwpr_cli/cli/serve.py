"""`uqrun serve`"""

import logging
import threading
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated

import typer

from alwpr_cli.cli.arguments import StudyPath, find_study
from alwpr_cli.errors import Interrupted

logger = logging.getLogger(__name__)


def serve(
    study: StudyPath = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The TCP port; 0 selects a free one.")] = 4242,
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 for all.")] = "127.0.0.1",
    name: Annotated[str, typer.Option(help="The model's name.")] = "forward",
) -> None:
    """Serve the surrogate as a UM-Bridge model, until Ctrl-C."""
    from alwpr_cli.export.umbridge_model import SurrogateModel
    from alwpr_cli.export.umbridge_server import ModelServer
    from alwpr_cli.workflows.observer import attach_log_handler
    from alwpr_cli.workflows.training import open_fitted_study

    with attach_log_handler():
        model = SurrogateModel(open_fitted_study(find_study(study)), name)
        with ModelServer(model, host, port) as server, suppress(Interrupted):
            outputs = (f"{output} ({size})" for output, size in model.layout.sizes.items())
            logger.info("Input vector: %s", ", ".join(model.inputs.columns))
            logger.info("Output vectors (sizes): %s", ", ".join(outputs))
            if not ip_address(server.socket.getsockname()[0]).is_loopback:
                logger.warning("There is no authentication: anyone who reaches this port can use the model.")
            # In the main thread, socketserver would catch a signal's Interrupted as the error of a request.
            thread = threading.Thread(target=server.serve_forever, daemon=True)
            thread.start()
            try:
                print(f"Serving the model '{name}' at {server.url}", flush=True)
                thread.join()
            finally:
                server.shutdown()
