"""Runs workloads under an allocator and its peers in turn, and compares them.

Results are medians. Ratios are peer / LIBRARY, so above 1 means that LIBRARY is better.
"""

import argparse
import random
import signal
import sys
import time
from collections.abc import Callable, Collection
from pathlib import Path

from . import paths
from .allocators import PEER_NAMES, load_libraries, load_peers
from .build import build_workloads
from .docs import check_can_write, write_docs
from .errors import BenchError
from .host import describe_host
from .report import build_suite_table, build_summary_tables
from .results import Results
from .runner import Progress, plan_jobs, run_job
from .suites import SUITES
from .tables import Table

MAX_RANDOM_SEED = 1 << 30


def main() -> None:
    options = _parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding stops the running workload.
    try:
        results = _load_and_print_results(options.from_json) if options.from_json else _run_benchmark(options)
        for table in build_summary_tables(results):
            _print_table(table)
        if options.write_docs:
            write_docs(results)
            print(f"Wrote {paths.PAGE} and {paths.CHART}")
    except (BenchError, OSError) as error:
        sys.exit(f"bench.py: {error}")
    except KeyboardInterrupt:
        sys.exit("bench.py: interrupted")


def _run_benchmark(options: argparse.Namespace) -> Results:
    if options.write_docs:
        check_can_write(options.suite)
    subject, *others = load_libraries([options.library, *options.also])
    build_workloads()
    jobs = plan_jobs(options.suite, options.only, options.runs, options.seed)
    peers = load_peers(options.peers)
    versions = {peer.name: peer.version for peer in peers}
    results = Results(describe_host(), options.seed, subject.name, [other.name for other in others], versions)
    results_path = paths.RESULTS / time.strftime("%Y%m%d-%H%M%S.json")
    print(f"Seed {options.seed}; raw results go to {results_path}\n", flush=True)
    progress = Progress(jobs)
    for job in jobs:
        results.suites[job.suite] = run_job(job, [subject, *others, *peers], progress)
        results.save(results_path)
        _print_table(build_suite_table(results, job.suite))
    return results


def _load_and_print_results(path: Path) -> Results:
    results = Results.load(path)
    for suite in results.suites:
        _print_table(build_suite_table(results, suite))
    return results


def _print_table(table: Table) -> None:
    print(table.to_text(), end="\n\n", flush=True)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("library", nargs="?", type=Path, metavar="LIBRARY", help="the allocator under test")
    source.add_argument("--from-json", type=Path, metavar="FILE", help="show saved results instead of measuring")
    add = parser.add_argument
    add(
        "--suite",
        type=_make_names_parser(SUITES),
        default=list(SUITES),
        metavar="NAMES",
        help=f"default: {','.join(SUITES)}",
    )
    add("--only", type=_make_names_parser(), metavar="NAMES", help="only these workloads, separated by commas")
    default_runs = ", ".join(f"{name} {suite.default_runs}" for name, suite in SUITES.items())
    add("--runs", type=_parse_positive_int, metavar="N", help=f"for every suite; default: {default_runs}")
    add(
        "--seed",
        type=_parse_positive_int,
        default=random.randrange(1, MAX_RANDOM_SEED),
        metavar="S",
        help="default: random",
    )
    add("--also", type=Path, nargs="+", action="extend", default=[], metavar="OTHER.so", help="show these as well")
    add(
        "--peers",
        type=_make_names_parser(PEER_NAMES),
        default=list(PEER_NAMES),
        help=f"default: {','.join(PEER_NAMES)}",
    )
    add("--write-docs", action="store_true", help=f"update {paths.PAGE.name} and {paths.CHART.name} in docs/")
    options = parser.parse_args()
    if options.write_docs and options.only:
        parser.error("--write-docs reports whole suites, so it cannot be combined with --only")
    return options


def _make_names_parser(choices: Collection[str] = ()) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        if choices and not set(names) <= set(choices):
            raise argparse.ArgumentTypeError(f"choose from {', '.join(choices)}")
        return names

    return parse


def _parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a positive integer")
    return int(text)
