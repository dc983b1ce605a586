"""Decoding of text files, and the kinds of line that are not data."""

import re
from pathlib import Path

from alwpr_cli.errors import UsageError

# "#DIV/0!", "#N/A" and "####" are spreadsheet error values, and "$5" is an amount.
COMMENT_MARKER = r"(?:#(?![A-Z/0]+[!?]|N/[AV]|NV\b|##+[,;\t])|[%!@]|//|\$(?![-\d.]))"
FAILURE_KEYWORD = r"(?i:error|fail|fatal|diverg|abort|exception|traceback)"

# A lower-case identifier such as "failure_load", or a word before "=", labels a value.
_FAILURE_PATTERN = re.compile(rf"(?<![\w./-])(?![A-Z]?[a-z]+_){FAILURE_KEYWORD}\w*+(?![ \t]*=)")
_TERMINAL_ESCAPE_PATTERN = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\(B)")


class TableError(UsageError):
    """A data file is unreadable or ambiguous.

    Attributes:
        path: The file.
        line: The line number from 1, or None if the cause is not in one line.
        cause: What is wrong, as a clause.
        remedy: What the author of the file can do, as a sentence; may be empty.
    """

    def __init__(self, path: Path | str, line: int | None, cause: str, remedy: str = "") -> None:
        super().__init__(path, line, cause, remedy)
        self.path, self.line, self.cause, self.remedy = path, line, cause, remedy

    def __str__(self) -> str:
        return f"{self.path}{f':{self.line}' if self.line else ''}: {self.cause}. {self.remedy}".rstrip()


def decode_text(data: bytes, encoding: str = "utf-8", errors: str = "strict") -> str:
    """Return the text with LF line ends, and without a byte order mark or terminal escape sequences."""
    text = data.decode(encoding, errors).removeprefix("\N{BYTE ORDER MARK}")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _TERMINAL_ESCAPE_PATTERN.sub("", text) if "\x1b" in text else text


def format_decode_error(error: UnicodeDecodeError) -> str:
    """Return a clause that names the encoding, the invalid byte and its offset."""
    byte = error.object[error.start]
    return f"byte 0x{byte:02x} at offset {error.start} is not valid in the encoding {error.encoding.upper()}"


def find_failure_keyword(text: str) -> re.Match[str] | None:
    """Return the first word that reports a failure, such as "ERROR" or "diverged"."""
    return _FAILURE_PATTERN.search(text)
