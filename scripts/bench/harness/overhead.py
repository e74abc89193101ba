"""Runs workloads with and without each tool, in turn, and prints how many times longer they take."""

import argparse
import random
import shlex
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from . import interfaces, paths
from .build import build_workloads
from .docs import replace_section
from .errors import BenchError
from .host import describe_host
from .measure import Commands, run_command, time_interleaved, with_preload
from .results import PEAK_MIB, SECONDS, compute_medians
from .tables import Table, format_significant

TIMEOUT_SECONDS = 900  # valgrind takes minutes.


@dataclass(frozen=True)
class Comparison:
    title: str
    workloads: Commands
    prefixes: Commands  # The first is the baseline.
    runs: int


def _extract_command(script: Path) -> list[str]:
    """Returns the command that `script` executes, because heaptrack does not follow a shell's exec."""
    words = shlex.split(script.read_text(), comments=True)
    start = words.index("exec")
    return [*words[:start], *words[start + 1 :]]


def _join_command(prefix: list[str], workload: list[str]) -> list[str]:
    """Inserts `prefix` between the workload's leading variable assignments and its command."""
    start = next(index for index, word in enumerate(workload) if "=" not in word)
    return ["env", *workload[:start], *prefix, *workload[start:]]


def _make_comparisons(seed: str, scratch: str) -> dict[str, Comparison]:
    def make_pattern_command(name: str) -> list[str]:
        return [str(paths.BUILD_DIRECTORY / "patterns"), name, seed]

    programs = {script.stem: _extract_command(script) for script in sorted(paths.PROGRAM_SCRIPTS.glob("*.sh"))}
    library = with_preload([], str(paths.ROOT / "libjmalloc.so"))
    command = str(paths.ROOT / "jmalloc")
    record = ["env", command, "record", "-o", f"{scratch}/recording"]
    jemalloc = with_preload([], "libjemalloc.so.2")
    many_processes = ["make", "-s", "-j8", "-f", str(paths.BENCH / "workloads" / "short_processes.mk")]
    return {
        "run": Comparison(
            "`jmalloc run`",
            {
                **programs,
                "two threads": [str(paths.BUILD_DIRECTORY / "threads"), "2", seed],
                "5,000 processes": many_processes,
            },
            {"preloaded": library, "jmalloc run": ["env", command, "run", "--"]},
            runs=11,
        ),
        "system": Comparison(
            "The system backend",
            {name: make_pattern_command(name) for name in ("small-hot", "shared-cache")},
            {"glibc": ["env"], "JMALLOC_BACKEND=system": [*library, "JMALLOC_BACKEND=system"]},
            runs=11,
        ),
        "sampling": Comparison(
            "The sampling profiler",
            programs,
            {"preloaded": library, "jmalloc record": [*record, "--"]},
            runs=15,
        ),
        "jemalloc": Comparison(
            "jemalloc's sampling profiler, at its default of 512 KiB",
            programs,
            {
                "jemalloc": jemalloc,
                "prof:true": [*jemalloc, f"MALLOC_CONF=prof:true,prof_final:true,prof_prefix:{scratch}/j"],
            },
            runs=5,
        ),
        "all": Comparison(
            "Recording every call",
            programs,
            {
                "glibc": ["env"],
                "preloaded": library,
                "jmalloc record --all": [*record, "--all", "--"],
                "heaptrack": ["heaptrack", "-o", f"{scratch}/heaptrack"],
            },
            runs=3,
        ),
        "inspecting": Comparison(
            "Finding leaks and checking the heap",
            programs,
            {
                "glibc": ["env"],
                # Perl has leaks, so the status is 1.
                "jmalloc leaks": ["sh", "-c", '"$@" || [ $? = 1 ]', "sh", command, "leaks", "--"],
                "jmalloc check": ["env", command, "check", "--"],
                "preloaded ASan": [*with_preload([], "libasan.so.8"), "ASAN_OPTIONS=detect_leaks=0"],
            },
            runs=5,
        ),
        "valgrind": Comparison(
            "valgrind and guard pages",
            programs,
            {
                "glibc": ["env"],
                "valgrind": ["valgrind", "--quiet"],
                "jmalloc check --guard": ["env", command, "check", "--guard", "--"],
            },
            runs=1,
        ),
        "collector": Comparison(
            "The collector, on binary trees",
            {f"depth {depth}": [str(paths.BUILD_DIRECTORY / "binary_trees"), str(depth)] for depth in (15, 17, 19)},
            {"libgc": with_preload([], "libgc.so.1"), "jmalloc": library},
            runs=5,
        ),
        "modes": Comparison(
            "Tracing and limits",
            {"sqlite": programs["sqlite"]},
            {
                "preloaded": library,
                "JMALLOC_LIMIT": [*library, "JMALLOC_LIMIT=1G"],
                "JMALLOC_TRACE": [*library, "JMALLOC_TRACE=1", f"JMALLOC_OUTPUT={scratch}/trace"],
            },
            runs=3,
        ),
    }


def _format_ratio(ratio: float) -> str:
    """Rounds to one decimal, or to an integer from 10 upward. Further digits are noise."""
    return f"{ratio:.1f}x" if round(ratio, 1) < 10 else f"{ratio:.0f}x"


def _measure_comparison(comparison: Comparison, runs: int) -> Table:
    baseline, *tools = comparison.prefixes
    rows = []
    for name, workload in comparison.workloads.items():
        print(f"{comparison.title}: {name}", file=sys.stderr, flush=True)
        commands = {name: _join_command(prefix, workload) for name, prefix in comparison.prefixes.items()}
        samples = time_interleaved(commands, runs, TIMEOUT_SECONDS)
        seconds = {prefix: [sample[SECONDS] for sample in samples[prefix]] for prefix in samples}
        mib, base = compute_medians(samples, PEAK_MIB), seconds[baseline]
        row = [name, format_significant(median(base)), f"{mib[baseline]:.0f}"]
        for tool in tools:
            time_ratio = median(ours / theirs for ours, theirs in zip(seconds[tool], base, strict=True))
            row += [_format_ratio(time_ratio), _format_ratio(mib[tool] / mib[baseline])]
        rows.append(row)
    header = ["Workload", f"{baseline}: seconds", f"{baseline}: MiB"]
    header += [f"{tool}: {metric}" for tool in tools for metric in ("time", "memory")]
    caption = f"Relative to the first configuration; {'one run' if runs == 1 else f'median of {runs} runs'}."
    return Table(comparison.title, caption, header, rows)


def _measure_marking(runs: int) -> Table:
    library = with_preload([], str(paths.ROOT / "libjmalloc.so"))
    scanners = {"leaks": [*library, "JMALLOC_LEAKS=1"], "collector": library}

    def measure_seconds(scanner: str, shape: str) -> str:
        command = [*scanners[scanner], str(paths.BUILD_DIRECTORY / "marking"), scanner, shape]
        return format_significant(median(float(run_command(command)[0]) for _ in range(runs)))

    shapes = {"list": "One list", "tree": "A tree", "table": "A table", "shuffled": "One list, in random order"}
    rows = [[label, *(measure_seconds(scanner, shape) for scanner in scanners)] for shape, label in shapes.items()]
    caption = f"Seconds for one complete scan, as the median of {runs} runs."
    return Table("Marking 10 million blocks", caption, ["Shape", "jmalloc_check_leaks", "jmalloc_gc_collect"], rows)


def _list_tables(scratch: str) -> dict[str, tuple[Callable[[int], Table], int]]:
    """Returns, by table name, a function from a run count to the table, and the default run count."""
    comparisons = _make_comparisons(str(random.randrange(1, 1 << 30)), scratch)
    return {
        **{name: (partial(_measure_comparison, each), each.runs) for name, each in comparisons.items()},
        "marking": (_measure_marking, 3),
        "routes": (interfaces.measure_integrations, 5),
        "subcommands": (partial(interfaces.measure_subcommands, scratch=scratch), 3),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        tables = _list_tables(scratch)
        parser = argparse.ArgumentParser(description=__doc__)
        names = list(tables)
        parser.add_argument("--only", choices=names, nargs="+", default=names, help="these comparisons")
        parser.add_argument("--write-docs", action="store_true", help=f"update them in docs/{paths.OVERHEAD_PAGE.name}")
        parser.add_argument("--runs", type=int, choices=range(1, 100), metavar="N", help="for every comparison")
        options = parser.parse_args()
        try:
            build_workloads()
            for name in options.only:
                make_table, runs = tables[name]
                table = make_table(options.runs or runs)
                print(table.to_text(), end="\n\n", flush=True)
                if options.write_docs:
                    host = "\n".join(f"- {name}: {value}" for name, value in describe_host().items())
                    replace_section(paths.OVERHEAD_PAGE, table.to_markdown())
                    replace_section(paths.OVERHEAD_PAGE, f"### Conditions\n\n{host}")
        except (BenchError, OSError) as error:
            sys.exit(f"overhead.py: {error}")
