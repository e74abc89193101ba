"""Runs workloads, with the allocators interleaved, and shows progress."""

import ctypes
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from .allocators import Allocator
from .errors import BenchError, require_tools
from .results import Runs, SuiteRuns
from .suites import SUITES, Workload

PR_SET_THP_DISABLE = 41
CLEAR_LINE = "\r\x1b[K"


@dataclass(frozen=True)
class Job:
    suite: str
    workloads: list[Workload]
    runs: int


class Progress:
    """One line that is rewritten on a terminal; elsewhere, a line for each workload."""

    def __init__(self, jobs: list[Job]) -> None:
        self._total = sum(len(job.workloads) * job.runs for job in jobs)
        self._started = 0
        self._start_time = time.monotonic()

    def begin_run(self, job: Job, workload: Workload, run_index: int) -> None:
        self._started += 1
        elapsed = time.monotonic() - self._start_time
        line = f"[{self._started}/{self._total}, {elapsed:.0f} s] {job.suite}: {workload.name}"
        if sys.stderr.isatty():
            print(f"{CLEAR_LINE}{line}, run {run_index + 1} of {job.runs}", end="", file=sys.stderr, flush=True)
        elif run_index == 0:
            print(line, file=sys.stderr, flush=True)

    def clear(self) -> None:
        if sys.stderr.isatty():
            print(CLEAR_LINE, end="", file=sys.stderr, flush=True)


def plan_jobs(suites: list[str], only: list[str] | None, runs: int | None, seed: int) -> list[Job]:
    """Chooses the workloads, and reports a wrong name or a missing tool before anything runs."""
    available = {suite: SUITES[suite].workloads(seed) for suite in suites}
    names = dict.fromkeys(workload.name for workloads in available.values() for workload in workloads)
    if unknown := [name for name in only or [] if name not in names]:
        raise BenchError(f"no workload named {', '.join(unknown)}; choose from {', '.join(names)}")
    jobs = []
    for suite, workloads in available.items():
        if chosen := [workload for workload in workloads if not only or workload.name in only]:
            jobs.append(Job(suite, chosen, runs or SUITES[suite].default_runs))
    require_tools(*sorted({tool for job in jobs for workload in job.workloads for tool in workload.tools}))
    return jobs


def run_job(job: Job, allocators: list[Allocator], progress: Progress) -> SuiteRuns:
    try:
        with nullcontext() if SUITES[job.suite].huge_pages else _disable_huge_pages():
            return {workload.name: _run_workload(job, workload, allocators, progress) for workload in job.workloads}
    finally:
        progress.clear()


def _run_workload(job: Job, workload: Workload, allocators: list[Allocator], progress: Progress) -> Runs:
    runs: Runs = {allocator.name: [] for allocator in allocators}
    allocator_by_output: dict[str, str] = {}
    for run_index in range(job.runs):
        progress.begin_run(job, workload, run_index)
        for name, measurement in workload.measure(allocators).items():
            runs[name].append(measurement.sample)
            allocator_by_output.setdefault(measurement.output, name)
        if len(allocator_by_output) > 1:
            outputs = "; ".join(f"{output!r} under {name}" for output, name in allocator_by_output.items())
            raise BenchError(f"{workload.name}: output differs between runs: {outputs}")
    return runs


@contextmanager
def _disable_huge_pages() -> Iterator[None]:
    """Disables transparent huge pages for this process and its children."""
    _set_thp_disable(True)
    try:
        yield
    finally:
        _set_thp_disable(False)


def _set_thp_disable(disable: bool) -> None:
    if ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (disable, 0, 0, 0))):
        raise BenchError("prctl(PR_SET_THP_DISABLE) failed")
