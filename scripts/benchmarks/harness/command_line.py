"""Command-line options and Markdown table output for the benchmarks."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from harness.problems import GROUPS, PROBLEMS
from harness.scoring import CACHE_DIRECTORY


def create_problem_parser(description: str | None, seed_count: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, epilog=f"Groups: {', '.join(GROUPS)}. Problems: {', '.join(PROBLEMS)}."
    )
    parser.add_argument(
        "problems", nargs="*", type=_parse_problem_name, help="problems or groups (default: all)"
    )
    parser.add_argument(
        "--seeds", type=int, default=seed_count, help=f"seeds per case (default: {seed_count})"
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="override a uqrun config key"
    )
    parser.add_argument(
        "--cache", type=Path, default=CACHE_DIRECTORY, metavar="DIR", help=f"default: {CACHE_DIRECTORY}"
    )
    return parser


def print_header(*titles: str) -> None:
    print()
    print_row(titles)
    print_row(["---"] * len(titles))


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _parse_problem_name(name: str) -> str:
    if name not in PROBLEMS and name not in GROUPS:
        raise argparse.ArgumentTypeError(f"no problem or group '{name}'. --help lists them.")
    return name
