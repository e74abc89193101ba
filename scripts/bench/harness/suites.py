"""The workloads, grouped in suites."""

from collections.abc import Callable
from dataclasses import dataclass

from . import paths, redis, startup
from .measure import GNU_TIME, Round, measure_self_reported, measure_whole_process, run_command

DEFAULT_RUNS = 5
SECONDARY_SUITE_RUNS = 3  # For long suites outside the main summary, to keep a full benchmark short.
THREAD_COUNTS = (1, 2, 4, 8, 16, 32, 64)
PROGRAM_TOOLS = {"lua": "lua5.4", "python": "/usr/bin/python3", "sqlite": "sqlite3"}  # Where the names differ.


@dataclass(frozen=True)
class Workload:
    name: str
    measure: Round
    tools: tuple[str, ...] = ()


@dataclass(frozen=True)
class Suite:
    title: str
    workloads: Callable[[int], list[Workload]]  # From a seed.
    has_ratios: bool = True  # Whether its samples are a time and a peak RSS.
    huge_pages: bool = True
    default_runs: int = DEFAULT_RUNS


def _make_command(program: str, *arguments: object) -> list[str]:
    return [str(paths.BUILD_DIRECTORY / program), *map(str, arguments)]


def _make_timed_workload(name: str, command: list[str], *tools: str) -> Workload:
    return Workload(name, measure_whole_process(command), (GNU_TIME, *tools))


def _list_workloads(program: str, seed: int) -> list[Workload]:
    return [
        _make_timed_workload(name, _make_command(program, name, seed))
        for name in run_command(_make_command(program))[0].split()
    ]


def _list_patterns(seed: int) -> list[Workload]:
    return _list_workloads("patterns", seed)


def _list_programs(_seed: int) -> list[Workload]:
    scripts = sorted(paths.PROGRAM_SCRIPTS.glob("*.sh"))
    return [
        _make_timed_workload(each.stem, ["sh", str(each)], PROGRAM_TOOLS.get(each.stem, each.stem)) for each in scripts
    ]


def _list_extra(seed: int) -> list[Workload]:
    return [
        _make_timed_workload("containers", _make_command("containers", seed)),
        _make_timed_workload("rust", _make_command("log_report", seed)),
        Workload("redis", redis.measure_redis(seed), redis.TOOLS),
        *_list_workloads("extra", seed),
    ]


def _list_threads(seed: int) -> list[Workload]:
    return [_make_timed_workload(f"threads-{count}", _make_command("threads", count, seed)) for count in THREAD_COUNTS]


def _list_startup(seed: int) -> list[Workload]:
    return [
        Workload("process-start", startup.measure_process_start),
        Workload("small-process", startup.measure_small_process(seed)),
    ]


def _list_latency(seed: int) -> list[Workload]:
    return [Workload("latency", measure_self_reported(_make_command("latency", seed)))]


PATTERNS = "patterns"
PROGRAMS = "programs"
SUITES = {
    PATTERNS: Suite("Patterns", _list_patterns),
    PROGRAMS: Suite("Real programs", _list_programs),
    "extra": Suite("Further workloads", _list_extra, default_runs=SECONDARY_SUITE_RUNS),
    "threads": Suite("Thread scaling", _list_threads, default_runs=SECONDARY_SUITE_RUNS),
    "startup": Suite("Process start", _list_startup, has_ratios=False),
    "latency": Suite("Tail latency, in µs", _list_latency, has_ratios=False),
    # Five runs would double the length of a full benchmark, and a mean over all the patterns is steady with one.
    "no-thp": Suite("Patterns without huge pages", _list_patterns, huge_pages=False, default_runs=1),
}
