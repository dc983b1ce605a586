"""The wall time and peak memory of a uqrun command."""

import subprocess
import sys
from pathlib import Path

# A child inherits its parent's peak RSS, so a small wrapper process starts and measures the command.
_WRAPPER_SCRIPT = """
import resource, subprocess, sys, time

start_time = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL).returncode
print(status, time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_command(
    directory: Path | str, *arguments: object, expected_status: int = 0
) -> tuple[float, float]:
    """Run `uqrun ARGUMENTS`, and return its wall time in seconds and its largest peak RSS in MB."""
    command = [
        sys.executable,
        "-c",
        _WRAPPER_SCRIPT,
        str(Path(sys.executable).with_name("uqrun")),
        *map(str, arguments),
    ]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    exit_status, seconds, kilobytes = map(float, process.stdout.split())
    if exit_status != expected_status:
        sys.exit(process.stderr)
    return seconds, kilobytes / 1024
