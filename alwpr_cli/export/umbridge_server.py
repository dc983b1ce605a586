"""The HTTP server of `uqrun serve`."""

import logging
import socket
import sys
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

import orjson

from alwpr_cli.errors import UsageError
from alwpr_cli.export.umbridge_model import Message, ProtocolError, SurrogateModel

logger = logging.getLogger(__name__)

# Forty times the size of a point with the maximum of 1,000 input columns.
MAX_REQUEST_BYTES = 2**20
# A client that sends nothing for this long is disconnected, which frees its thread.
IDLE_TIMEOUT_SECONDS = 60.0
# Closing a socket with unread data resets it, and the client would lose the error response. The body of a
# rejected request is therefore discarded first, for at most this long.
DISCARD_TIMEOUT_SECONDS = 2.0


class ModelServer(ThreadingTCPServer):
    """Serves `model` with one thread per connection. A `port` of 0 selects a free one."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, model: SurrogateModel, host: str, port: int) -> None:
        self.model = model
        try:
            self.address_family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            super().__init__(address, _RequestHandler)  # type: ignore[arg-type]
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise UsageError(
                f"cannot listen on '{host}', port {port}: {cause}. Give another --port or --host."
            ) from None

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # A client may disconnect at any time.
            super().handle_error(request, client_address)


class _RequestHandler(BaseHTTPRequestHandler):
    server: ModelServer
    protocol_version = "HTTP/1.1"
    timeout = IDLE_TIMEOUT_SECONDS
    # Otherwise the body of a response waits 40 ms for the client's delayed acknowledgement of the headers.
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        try:
            body = self._read_body()
        except ProtocolError as error:
            self.close_connection = True
            self._send_message(error.status, error.response)
            self._discard_input()
            return
        try:
            self._send_message(HTTPStatus.OK, self._route_request(body))
        except ProtocolError as error:
            self._send_message(error.status, error.response)

    do_GET = do_POST

    def log_message(self, format: str, *arguments: Any) -> None:
        logger.debug(format, *arguments)

    def _read_body(self) -> bytes:
        length = self.headers.get("Content-Length", "0").strip()
        if "Transfer-Encoding" in self.headers or not length.isdecimal():
            raise ProtocolError("Send a valid Content-Length header.", status=HTTPStatus.LENGTH_REQUIRED)
        if float(length) > MAX_REQUEST_BYTES:
            message = f"The request has {length:.20} bytes; the limit is {MAX_REQUEST_BYTES}. Send one point."
            raise ProtocolError(message, status=HTTPStatus.CONTENT_TOO_LARGE)
        return self.rfile.read(int(length))

    def _route_request(self, body: bytes) -> Message:
        model, operation = self.server.model, self.path.strip("/")
        if (self.command, operation) == ("GET", "Info"):
            return model.get_info()
        if self.command != "POST" or operation not in model.operations:
            routes = f"GET /Info, or POST /{', /'.join(model.operations)}"
            message = f"There is no route {self.command} {self.path:.80}. Use {routes}."
            raise ProtocolError(message, "UnsupportedFeature", HTTPStatus.NOT_FOUND)
        try:
            request = orjson.loads(body)
        except orjson.JSONDecodeError as error:
            raise ProtocolError(f"The request is not JSON with finite numbers: {error}.") from None
        return model.handle_request(operation, request)

    def _send_message(self, status: HTTPStatus, message: Message) -> None:
        body = orjson.dumps(message, option=orjson.OPT_SERIALIZE_NUMPY)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def _discard_input(self) -> None:
        deadline = time.monotonic() + DISCARD_TIMEOUT_SECONDS
        self.connection.settimeout(DISCARD_TIMEOUT_SECONDS)
        with suppress(OSError):
            while time.monotonic() < deadline and self.connection.recv(MAX_REQUEST_BYTES):
                pass
