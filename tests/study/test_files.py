import errno
import os
import stat

import pytest

from alwpr_cli.errors import UqrunError
from alwpr_cli.io.files import write_atomically


def fail_directory_sync(monkeypatch, error_number):
    def sync_descriptor(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(os, "fsync", sync_descriptor)


@pytest.mark.parametrize("error_number", [errno.EINVAL, errno.EBADF, errno.ENOTSUP])
def test_write_succeeds_without_directory_sync(tmp_path, monkeypatch, error_number):
    fail_directory_sync(monkeypatch, error_number)
    with write_atomically(tmp_path / "a") as file:
        file.write(b"content")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"content"}


def test_io_error_in_directory_sync_is_reported(tmp_path, monkeypatch):
    fail_directory_sync(monkeypatch, errno.EIO)
    with pytest.raises(UqrunError, match="Input/output error"), write_atomically(tmp_path / "a"):
        pass
