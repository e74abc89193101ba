#!/usr/bin/env python3
"""Measures the allocators of `jmalloc lab`. It needs `make` to have run, sqlite3 and perl."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import lab_traces
from harness import paths
from harness.docs import replace_generated_text
from harness.errors import BenchError
from harness.host import describe_host
from harness.tables import Table

PAGE = paths.ROOT / "docs" / "lab.md"
RUNS = 5
REAL_ALLOCATORS = ["--with", "system", "--with", "jmalloc"]
FAST_INDEXES = ["--index", "segregated,rbtree"]

Row = dict[str, Any]


def measure_traces(arguments: list[str]) -> list[Row]:
    """Runs the lab RUNS times, and returns its rows with the median throughput of each."""
    command = [str(lab_traces.JMALLOC), "lab", "--json", "-", *arguments]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(RUNS)]
    return [
        {**repeats[0], "ops_per_second": median(row["ops_per_second"] for row in repeats)}
        for repeats in zip(*runs, strict=True)
    ]


def build_table(title: str, caption: str, rows: list[Row], format_cell: Callable[[Row], str]) -> Table:
    """Returns a table with a row for each allocator and a column for each trace."""
    traces = dict.fromkeys(Path(row["trace"]).stem for row in rows)
    names = dict.fromkeys(row["allocator"] for row in rows)
    lines = [[name, *(format_cell(row) for row in rows if row["allocator"] == name)] for name in names]
    return Table(title, caption, ["Allocator", *traces], lines)


def format_utilisation_and_speed(row: Row) -> str:
    return f"{row['utilisation']:.1%} / {row['ops_per_second'] / 1e6:.1f}"


def build_perl_command(keys: int) -> list[str]:
    script = f'srand 1; $h{{int rand {keys}}} .= "x" x rand 200, delete $h{{int rand {keys}}} for 1 .. 4 * {keys}'
    return ["perl", "-e", script]


def write_long_traces(directory: Path, scale: int, seed: int) -> list[str]:
    files = [directory / f"{name}.rep" for name in ["sqlite", "perl", "random"]]
    lab_traces.record_trace(lab_traces.build_sqlite_command(20_000 * scale), files[0])
    lab_traces.record_trace(build_perl_command(20_000 * scale), files[1])
    files[2].write_text(lab_traces.format_trace(lab_traces.generate_random_sizes(2_000 * scale, 50_000 * scale, seed)))
    return list(map(str, files))


def format_lengths(rows: list[Row]) -> str:
    operations = {Path(row["trace"]).stem: row["operations"] for row in rows}
    return ", ".join(f"{name} {count:,}" for name, count in operations.items())


def measure_tables(directory: Path, seed: int) -> list[Table]:
    units = "Utilisation / millions of operations a second."
    shipped = measure_traces(["--fit", "first,next,best", "coalescing", "alternating", "realloc", "random", "sqlite"])
    long, longer = (
        measure_traces([*FAST_INDEXES, *REAL_ALLOCATORS, *write_long_traces(directory, scale, seed)])
        for scale in [1, 10]
    )
    for row, shorter in zip(longer, long, strict=True):
        row["slowdown"] = shorter["ops_per_second"] / row["ops_per_second"]
    return [
        build_table("The shipped traces", units, shipped, format_utilisation_and_speed),
        build_table("Long traces", f"{units} Operations: {format_lengths(long)}.", long, format_utilisation_and_speed),
        build_table(
            "Ten times the work",
            f"The same, and the time for each operation over that above. Operations: {format_lengths(longer)}.",
            longer,
            lambda row: f"{format_utilisation_and_speed(row)} / {row['slowdown']:.2f}x",
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write-docs", action="store_true", help=f"update docs/{PAGE.name}")
    options = parser.parse_args()
    seed = random.randrange(1 << 30)
    try:
        with tempfile.TemporaryDirectory() as directory:
            measured = measure_tables(Path(directory), seed)
        print("\n\n".join(table.to_text() for table in measured))
        if options.write_docs:
            conditions = {**describe_host(), "Seed": str(seed), "Runs": f"the median of {RUNS}"}
            items = "\n".join(f"- {name}: {value}" for name, value in conditions.items())
            replace_generated_text(PAGE, "\n\n".join([*map(Table.to_markdown, measured), f"### Conditions\n\n{items}"]))
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"lab.py: {error}")


if __name__ == "__main__":
    main()
