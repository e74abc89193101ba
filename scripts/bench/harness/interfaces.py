"""Times one job with each integration method and each subcommand, on a small and a large input."""

import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from . import paths
from .build import build_integrations
from .measure import Commands, run_command, time_interleaved, with_preload
from .results import PEAK_MIB, SECONDS, Runs, compute_medians
from .tables import Table, format_significant

LIBRARY = str(paths.ROOT / "libjmalloc.so")
COMMAND = str(paths.ROOT / "jmalloc")
LANGUAGES = {"c": "C", "cxx": "C++", "rust": "Rust"}
INTEGRATIONS = {
    "shared": "`-ljmalloc`",
    "archive": "`libjmalloc.a`",
    "static": "`-static`",
    "wrap": "`--wrap`, over glibc",
    "macros": "macros, over glibc",
    "crate": "`#[global_allocator]`",
}
# The documents in the pool, and the steps. A step makes about 350 calls.
INTEGRATION_INPUTS = {"Small": (50, 40_000), "Large": (20_000, 40_000)}
COMMAND_INPUTS = {"Small": (20, 200), "Large": (10_000, 20_000)}


def _make_documents_command(program: str, sizes: tuple[int, int]) -> list[str]:
    return [str(paths.BUILD_DIRECTORY / f"documents_{program}"), *map(str, sizes)]


def _format_rows(inputs: list[Runs]) -> list[list[str]]:
    """Returns a row for each command, with its median seconds and peak MiB on each input."""
    medians = [compute_medians(samples, metric) for samples in inputs for metric in (SECONDS, PEAK_MIB)]
    formatters = [format_significant, "{:.0f}".format] * len(inputs)
    return [
        [name, *(format_value(column[name]) for format_value, column in zip(formatters, medians, strict=True))]
        for name in inputs[0]
    ]


def _format_header(input_names: Iterable[str]) -> list[str]:
    return [f"{name}: {unit}" for name in input_names for unit in ("seconds", "MiB")]


def _make_integration_commands(language: str, sizes: tuple[int, int]) -> Commands:
    plain = _make_documents_command(language, sizes)
    commands = {"glibc": ["env", *plain], "preloaded": with_preload(plain, LIBRARY)}
    for integration, label in INTEGRATIONS.items():
        if (paths.BUILD_DIRECTORY / f"documents_{language}-{integration}").exists():
            commands[label] = ["env", *_make_documents_command(f"{language}-{integration}", sizes)]
    return {f"{LANGUAGES[language]}, {label}": command for label, command in commands.items()}


def measure_integrations(runs: int) -> Table:
    build_integrations()
    rows = []
    for language, name in LANGUAGES.items():
        print(f"Integration methods: {name}", file=sys.stderr, flush=True)
        inputs = [
            time_interleaved(_make_integration_commands(language, sizes), runs) for sizes in INTEGRATION_INPUTS.values()
        ]
        rows += _format_rows(inputs)
    caption = f"Wall time and peak RSS, median of {runs} runs, with 50 and 20,000 documents live."
    return Table("Each integration method", caption, ["Method", *_format_header(INTEGRATION_INPUTS)], rows)


@contextmanager
def _start_paused(job: list[str], *settings: str) -> Iterator[str]:
    """Yields the pid of a process that has run `job` and is paused with its heap intact."""
    command = with_preload([*settings, *job, "pause"], LIBRARY)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        process.stdout.readline()
        yield str(process.pid)


def _time_subcommands(job: list[str], scratch: str, runs: int) -> Runs:
    sampled, full, output = (f"{scratch}/{name}" for name in ("sampled", "full", "out"))
    run_command([COMMAND, "record", "-o", sampled, "--", *job])
    run_command([COMMAND, "record", "--all", "-o", full, "--", *job])
    with (
        _start_paused(job, f"JMALLOC_PROFILE={scratch}/live") as profiled,
        _start_paused(job, "JMALLOC_LEAKS=1") as leak_checked,
    ):
        arguments = {
            "`run`": ["run", "--", *job],
            "`record`": ["record", "-o", output, "--", *job],
            "`record --all`": ["record", "--all", "-o", output, "--", *job],
            "`leaks`": ["leaks", "--", *job],
            "`check`": ["check", "--", *job],
            "`top --json`": ["top", "--interval", "0.01", "--json", f"{output}.json", profiled],
            "`snapshot`": ["snapshot", "-o", output, profiled],
            "`leaks PID`": ["leaks", leak_checked],
            "`report`, sampled": ["report", sampled],
            "`report`, every call": ["report", full],
            "`report --html`, every call": ["report", "--html", f"{output}.html", full],
            "`diff`, every call": ["diff", full, full],
            "`lab`, segregated best fit": ["lab", "--index", "segregated", "--fit", "best", full],
            "`lab --with jmalloc`": ["lab", "--with", "jmalloc", full],
        }
        commands = {name: [COMMAND, *subcommand] for name, subcommand in arguments.items()}
        return time_interleaved({"The job, under glibc": job, **commands}, runs)


def measure_subcommands(runs: int, scratch: str) -> Table:
    inputs = [
        _time_subcommands(_make_documents_command("c", sizes), scratch, runs) for sizes in COMMAND_INPUTS.values()
    ]
    caption = f"Wall time and peak RSS of the largest process, median of {runs} runs. Large has 100 times the calls."
    return Table("Each subcommand", caption, ["Command", *_format_header(COMMAND_INPUTS)], _format_rows(inputs))
