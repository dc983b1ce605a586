"""HDF5 files of plain data. Importing this module imports h5py."""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import h5py
import numpy as np

from alwpr_cli.core.arrays import FloatArray, State
from alwpr_cli.errors import UsageError
from alwpr_cli.io.files import write_atomically

# What h5py raises for a corrupt file, depending on the structure that is affected.
READ_ERRORS = (OSError, KeyError, ValueError, RuntimeError, TypeError, MemoryError)
# The oldest HDF5 format whose metadata has checksums.
LIBRARY_VERSION = "v108"

# A global heap collection, and each object in it, starts with 16 bytes that end in its size.
_HEAP_SIGNATURE = b"GCOL\x01\0\0\0"
_HEAP_HEADER = struct.Struct("<H6xQ")


class _HeapValidatingFile(io.FileIO):
    """A file that validates the global heaps, which hold variable-length data, when HDF5 reads them.

    They have no checksum, and HDF5 2.0 loops forever on some corrupt object sizes.
    """

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        if os.pread(self.fileno(), len(_HEAP_SIGNATURE), start) == _HEAP_SIGNATURE:
            _, size = _HEAP_HEADER.unpack(os.pread(self.fileno(), _HEAP_HEADER.size, start))
            heap = os.pread(self.fileno(), min(size, os.fstat(self.fileno()).st_size), start)
            offset = _HEAP_HEADER.size
            while offset + _HEAP_HEADER.size <= len(heap):
                index, size = _HEAP_HEADER.unpack_from(heap, offset)
                # Objects are padded to 8 bytes. Object 0 is the free space, whose size includes its header.
                offset += _HEAP_HEADER.size + size + -size % 8 if index else size
                if offset > len(heap) or not (index or size):
                    raise OSError(f"corrupt global heap at byte {start}")
        return super().readinto(buffer)


@contextmanager
def create_hdf5(path: Path) -> Iterator[h5py.File]:
    """Yield a new file that replaces `path`. It is built in memory, since HDF5 crashes on a full disk."""
    image = io.BytesIO()
    with h5py.File(image, "w", track_order=True, libver=(LIBRARY_VERSION, LIBRARY_VERSION)) as file:
        yield file
    with write_atomically(path) as target:
        target.write(image.getbuffer())


@contextmanager
def open_hdf5(path: Path, expected: str, validate_heaps: bool = False) -> Iterator[h5py.File]:
    """Yield the file at `path`, read-only.

    Args:
        path: An existing file.
        expected: What the file should be, such as "a uqrun study", for error messages.
        validate_heaps: Whether to detect corrupt heaps. It suits files that `create_hdf5` wrote.
    """
    try:
        with (
            _HeapValidatingFile(path) if validate_heaps else nullcontext(path) as source,
            h5py.File(source, "r", locking=False) as file,
        ):
            yield file
    except READ_ERRORS as error:
        remedy = "Check the path, or restore the file from a backup."
        raise UsageError(f"{path}: not {expected}, or damaged ({error}). {remedy}") from None


def escape_link_name(name: str) -> str:
    """Percent-encode what HDF5 would interpret in a link name. The empty name becomes "%"."""
    escaped = name.replace("%", "%25").replace("/", "%2F").replace("\0", "%00")
    return {"": "%", ".": "%2E"}.get(escaped, escaped)


def make_ragged_array(rows: list[FloatArray]) -> np.ndarray:
    """Return an array that `write_tree` stores with a variable-length row for each of `rows`, flattened."""
    array = np.empty(len(rows), h5py.vlen_dtype(float))
    for index, row in enumerate(rows):
        array[index] = np.asarray(row, float).ravel()
    return array


def write_tree(group: h5py.Group, tree: State) -> None:
    """Write nested dicts of arrays, numbers, strings and lists of strings into `group`."""
    for name, value in tree.items():
        link_name = escape_link_name(name)
        if isinstance(value, dict):
            write_tree(group.create_group(link_name, track_order=True), value)
        elif isinstance(value, str):
            group.create_dataset(link_name, (), h5py.string_dtype(), _encode_string(value))
        elif _is_string_list(value):
            group.create_dataset(link_name, (len(value),), h5py.string_dtype(), [*map(_encode_string, value)])
        elif isinstance(value, np.ndarray) and value.dtype.kind == "U":
            group[link_name] = value.astype(h5py.string_dtype())
        else:
            group[link_name] = value


def read_tree(group: h5py.Group, skip: tuple[str, ...] = ()) -> State:
    """Invert `write_tree`, omitting the members of `group` in `skip`, and all soft and external links."""
    tree: State = {}
    for link_name in group:
        if link_name in skip or not isinstance(group.get(link_name, getlink=True), h5py.HardLink):
            continue
        item, name = group[link_name], "" if link_name == "%" else unquote(link_name)
        if isinstance(item, h5py.Group):
            tree[name] = read_tree(item)
        elif h5py.check_string_dtype(item.dtype):
            # Files often declare UTF-8 strings as ASCII, as study format 1 does.
            tree[name] = np.asarray(item.asstr("utf-8", "replace")[()], dtype=object).tolist()
        else:
            tree[name] = item[()]
    return tree


def compute_checksum(value: Any, checksum: int = 0) -> int:
    """Continue the CRC-32 `checksum` over a value of a tree. `write_tree` and `read_tree` preserve it."""
    if isinstance(value, str):
        return zlib.crc32(_encode_string(value) + b"\0", checksum)
    if isinstance(value, dict):
        value = [item for name in sorted(value) for item in (name, value[name])]
    elif not _is_string_list(value) and (value := np.asarray(value, order="C")).dtype != object:
        return zlib.crc32(value.data, compute_checksum(f"{value.dtype.str}{value.shape}", checksum))
    checksum = compute_checksum(str(len(value)), checksum)
    for item in value:
        checksum = compute_checksum(item, checksum)
    return checksum


def _is_string_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _encode_string(text: str) -> bytes:
    """Return `text` as UTF-8 without NUL, which terminates an HDF5 string."""
    return text.replace("\0", "").encode(errors="replace")
