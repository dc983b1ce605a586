"""The wall time and the memory of each option of `uqrun stats`, on the horn's 3,942 outputs."""

import argparse
import tempfile

from harness.command_line import print_header, print_row
from harness.problems import CONFIG_DIRECTORY
from harness.resource_usage import measure_command

STATS_OPTIONS = ["--moments", "--sobol", "--quantiles 0.05,0.95", "--pdf", "--exceed p>1.1", "--covariance"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=3, help="the fastest repetition is reported")
    options = parser.parse_args()
    print_header("Option", "Seconds", "MB")
    with tempfile.TemporaryDirectory() as directory:
        measure_command(
            directory, "fit", CONFIG_DIRECTORY / "horn.yaml", "--set", f"sampling.max_runs={options.runs}"
        )
        for option in STATS_OPTIONS:
            seconds, megabytes = min(
                measure_command(directory, "stats", *option.split()) for _ in range(options.repeats)
            )
            print_row([f"`{option}`", f"{seconds:.1f}", f"{megabytes:.0f}"])


if __name__ == "__main__":
    main()
