"""File systems without `flock` are simulated by the error numbers that they return."""

import errno
import fcntl
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from alwpr_cli.errors import UqrunError
from alwpr_cli.study import lock
from alwpr_cli.study.lock import is_study_locked, lock_study

KILLED_WRITER = """
import fcntl, os, pathlib, sys
from alwpr_cli.study.lock import lock_study
def fail_flock(*_):
    raise OSError(524, "Unknown error 524")
fcntl.flock = fail_flock
with lock_study(pathlib.Path(sys.argv[1])):
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "LOCK_TIMEOUT_SECONDS", 0)
    return tmp_path / "s.h5"


def disable_flock(monkeypatch, error_number=errno.ENOSYS):
    def fail_flock(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", fail_flock)


@pytest.mark.parametrize("second_errno", [None, errno.ENOSYS])
@pytest.mark.parametrize("first_errno", [None, errno.ENOSYS, errno.ENOLCK, 524])
def test_second_writer_is_refused_with_or_without_flock(path, monkeypatch, first_errno, second_errno):
    with ExitStack() as first_writer:
        with monkeypatch.context() as patch:
            if first_errno:
                disable_flock(patch, first_errno)
            first_writer.enter_context(lock_study(path))
            assert is_study_locked(path)
        if second_errno:
            disable_flock(monkeypatch, second_errno)
        for _ in range(2):
            with pytest.raises(UqrunError, match=f"in use .*process {os.getpid()} on"), lock_study(path):
                pass
    assert not is_study_locked(path)
    with lock_study(path):
        pass
    assert not list(path.parent.iterdir())


def test_stale_lock_is_taken_over_by_one_writer_at_a_time(path, monkeypatch):
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, path]).returncode == -9
    disable_flock(monkeypatch)
    assert list(path.parent.glob("*.lockdir/*")) and not is_study_locked(path)
    monkeypatch.setattr(lock, "LOCK_TIMEOUT_SECONDS", 60)
    monkeypatch.setattr(lock, "POLL_INTERVAL_SECONDS", 0.001)
    path.write_text("0")

    def increment_counter(_):
        with lock_study(path):
            count = int(path.read_text())
            time.sleep(0.001)
            path.write_text(str(count + 1))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(increment_counter, range(60)))
    assert path.read_text() == "60"


def test_lock_of_another_host_is_never_taken_over(path, monkeypatch):
    disable_flock(monkeypatch)
    directory = path.with_name(".s.h5.lockdir")
    directory.mkdir()
    (directory / f"process 99999999 on not-{socket.gethostname()}").touch()
    with pytest.raises(UqrunError, match=r"99999999 on not-.*delete .*\.s\.h5\.lockdir"), lock_study(path):
        pass
