"""An HTTP client for the UM-Bridge protocol, which tells a failed model from an unavailable server."""

import json
import math
import re
import socket
import threading
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection, IncompleteRead
from ipaddress import ip_address
from typing import Any
from urllib.parse import SplitResult, unquote, unquote_to_bytes, urlsplit
from urllib.request import getproxies, proxy_bypass

from alwpr_cli.errors import Interrupted
from alwpr_cli.execution.values import MAX_VALUE_COUNT, InvalidOutputError

# Covers three retransmissions of a lost connection request.
CONNECT_TIMEOUT_SECONDS = 10.0
# During a long call, TCP probes at this interval keep firewalls open and detect a host that has crashed.
KEEPALIVE_SECONDS = 60
# A number takes at most 26 bytes in JSON, and more if the server indents it.
MAX_RESPONSE_BYTES = 50 * MAX_VALUE_COUNT
# Enough for an error message or the start of an error page.
MAX_QUOTED_LENGTH = 300

# The statuses with which a model rejects an input or fails. Others, such as 401 and 503, concern the server.
_MODEL_FAILURE_STATUSES = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.UNPROCESSABLE_CONTENT,
    HTTPStatus.INTERNAL_SERVER_ERROR,
)
# The server of the `umbridge` package writes Python's `nan` and `inf`, which `json` spells differently.
_NON_FINITE_PATTERN = re.compile(rb"(?<=[\[,\s])-?(?:nan|inf)(?=\s*[,\]])")


class ServerUnavailableError(Exception):
    """A request failed for a reason that says nothing about its input. The message is the cause."""


class ConnectionLostError(ServerUnavailableError):
    """The server accepted the connection, but ended it before its response was complete."""


class RequestTimeoutError(InvalidOutputError):
    """The deadline passed after the server had accepted the connection."""


class UmbridgeClient:
    """Sends each request on a new connection, so that a lost one is never merely stale. Thread-safe.

    Args:
        url: The server, without credentials.
        credentials: A percent-encoded `user:password` for basic authentication, or "".
    """

    def __init__(self, url: str, credentials: str) -> None:
        self._url = urlsplit(url)
        self._proxy = _find_proxy(self._url)
        self._headers = {"Content-Type": "application/json"} | _encode_credentials(
            "Authorization", credentials
        )
        password = credentials.partition(":")[2]
        # What a server might quote in an error message.
        self.secrets = {
            "encoded": password,
            "decoded": unquote(password),
            "header": self._headers.get("Authorization", ""),
        }
        self._lock, self._is_closed = threading.Lock(), False
        self._sockets: set[socket.socket] = set()

    def send_request(self, operation: str, message: dict[str, Any] | None, deadline: float) -> dict[str, Any]:
        """Return the response to a POST of `message`, or to a GET if it is None.

        Args:
            operation: The last part of the URL's path, such as "Evaluate".
            message: The body, as JSON data.
            deadline: The `time.monotonic()` at which to raise RequestTimeoutError; it may be infinite.

        Raises InvalidOutputError if the model fails, ServerUnavailableError, or Interrupted after `close`.
        """
        with self._open_connection() as (connection, target, headers):
            stream = connection.sock
            try:
                _apply_deadline(stream, deadline)
                body = None if message is None else json.dumps(message).encode()
                connection.request("POST" if body else "GET", f"{target}/{operation}", body, headers)
                with connection.getresponse() as response:
                    content = bytearray()
                    while not response.isclosed() and response.length != 0:
                        _apply_deadline(stream, deadline)
                        content += response.read1()
                        if len(content) > MAX_RESPONSE_BYTES:
                            raise InvalidOutputError(f"the response is past {MAX_RESPONSE_BYTES:,} bytes")
                    if response.length:
                        raise IncompleteRead(bytes(content), response.length)
            except (OSError, HTTPException) as error:
                if time.monotonic() >= deadline:
                    raise RequestTimeoutError("there was no response in time") from None
                raise ConnectionLostError(f"the connection was lost: {_format_error(error)}") from None
        return _parse_response(response.status, bytes(content))

    def close(self) -> None:
        """Interrupt the requests in progress. The protocol cannot cancel their work on the server."""
        with self._lock:
            self._is_closed = True
            for stream in self._sockets:
                with suppress(OSError):
                    stream.shutdown(socket.SHUT_RDWR)

    def raise_if_closed(self) -> None:
        if self._is_closed:
            raise Interrupted("the run was stopped.")

    @contextmanager
    def _open_connection(self) -> Iterator[tuple[HTTPConnection, str, dict[str, str]]]:
        """Yield a connection that `close` interrupts, with the prefix and the headers of a request on it."""
        self.raise_if_closed()
        try:
            connection, target, headers = self._create_connection()
            connection.connect()
        except (OSError, HTTPException, ValueError) as error:
            route = f" through the proxy {self._proxy.hostname}" if self._proxy else ""
            raise ServerUnavailableError(f"cannot connect{route}: {_format_error(error)}") from None
        with closing(connection):
            stream = connection.sock
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            if hasattr(socket, "TCP_KEEPIDLE"):  # not on macOS
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, KEEPALIVE_SECONDS)
            with self._lock:
                self.raise_if_closed()
                self._sockets.add(stream)
            try:
                yield connection, target, headers
            finally:
                with self._lock:
                    self._sockets.remove(stream)
                self.raise_if_closed()

    def _create_connection(self) -> tuple[HTTPConnection, str, dict[str, str]]:
        url, proxy = self._url, self._proxy
        connection_type = HTTPSConnection if url.scheme == "https" else HTTPConnection
        if not proxy:
            return connection_type(url.netloc, timeout=CONNECT_TIMEOUT_SECONDS), url.path, self._headers
        connection = connection_type(proxy.hostname or "", proxy.port or 80, timeout=CONNECT_TIMEOUT_SECONDS)
        proxy_headers = _encode_credentials("Proxy-Authorization", proxy.netloc.rpartition("@")[0])
        if url.scheme == "http":
            return connection, url.geturl(), self._headers | proxy_headers
        connection.set_tunnel(url.netloc, headers=proxy_headers)
        return connection, url.path, self._headers


def _find_proxy(url: SplitResult) -> SplitResult | None:
    """Return the proxy that the environment sets for `url`. There is none for a loopback address."""
    proxy = getproxies().get(url.scheme)
    if not proxy or proxy_bypass(url.netloc):
        return None
    with suppress(OSError):  # Only the proxy may be able to resolve the name.
        addresses = [ip_address(info[4][0]) for info in socket.getaddrinfo(url.hostname, None)]
        if any(address.is_loopback or address.is_unspecified for address in addresses):
            return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


def _encode_credentials(header: str, credentials: str) -> dict[str, str]:
    user, _, password = credentials.partition(":")
    return (
        {header: f"Basic {b64encode(unquote_to_bytes(f'{user}:{password}')).decode()}"} if credentials else {}
    )


def _apply_deadline(stream: socket.socket, deadline: float) -> None:
    if (remaining := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    stream.settimeout(remaining if math.isfinite(remaining) else None)


def _format_error(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _parse_response(status: int, content: bytes) -> dict[str, Any]:
    message = None
    with suppress(ValueError, RecursionError):
        message = json.loads(_NON_FINITE_PATTERN.sub(_respell_non_finite, content))
    match message:
        case {"error": {"type": error_type, "message": text}}:
            cause = f"{error_type}: {text}"
        case dict() if status == HTTPStatus.OK:
            return message
        case _:
            error_type, cause = "", f"HTTP status {status}: {content.decode(errors='replace')}"
    cause = f"the server returned {' '.join(cause.split()):.{MAX_QUOTED_LENGTH}}"
    if status in (HTTPStatus.OK, *_MODEL_FAILURE_STATUSES) and error_type != "ModelNotFound":
        raise InvalidOutputError(cause)
    raise ServerUnavailableError(cause)


def _respell_non_finite(match: re.Match[bytes]) -> bytes:
    return b"NaN" if match[0].endswith(b"nan") else match[0].replace(b"inf", b"Infinity")
