"""Runs one process under one allocator."""

import json
import os
import random
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass

from .allocators import Allocator
from .errors import BenchError
from .results import PEAK_MIB, SECONDS, Runs, Sample

CLEAN_ENV = {"PATH": os.environ["PATH"]}  # Excludes every allocator's tuning variables.
GNU_TIME = "/usr/bin/time"  # A small parent process, because a child inherits its parent's peak RSS.
TIMEOUT_SECONDS = 120
ERROR_TAIL_CHARS = 300
KIB_PER_MIB = 1024


@dataclass(frozen=True)
class Measurement:
    sample: Sample
    output: str = ""  # Must be the same in every run under every allocator.


Commands = dict[str, list[str]]  # By name.
Round = Callable[[list[Allocator]], dict[str, Measurement]]  # Measures each allocator once.


def in_random_order(measure: Callable[[Allocator], Measurement]) -> Round:
    return lambda allocators: {each.name: measure(each) for each in random.sample(allocators, len(allocators))}


def run_command(command: list[str], timeout: int = TIMEOUT_SECONDS) -> tuple[str, str]:
    """Runs `command` and returns its stdout and stderr. Raises BenchError if it fails or times out."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=CLEAN_ENV, stdout=pipe, stderr=pipe, text=True, process_group=0) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise BenchError(f"{' '.join(command)} ran for over {timeout} seconds") from None
        finally:
            if process.returncode is None:  # Killing GNU time alone would leave the workload running.
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode or "cannot be preloaded" in errors:
        raise BenchError(f"{' '.join(command)} failed ({process.returncode}): {errors[-ERROR_TAIL_CHARS:].strip()}")
    return output, errors


def with_preload(command: list[str], preload: str) -> list[str]:
    return ["env", f"LD_PRELOAD={preload}", *command]


def time_command(command: list[str], timeout: int = TIMEOUT_SECONDS) -> Measurement:
    """Returns the wall time of `command` and the peak RSS of its largest process."""
    start = time.perf_counter()
    output, errors = run_command([GNU_TIME, "-f", "%M", *command], timeout)
    seconds = time.perf_counter() - start
    return Measurement({SECONDS: seconds, PEAK_MIB: int(errors.split()[-1]) / KIB_PER_MIB}, output)


def time_interleaved(commands: Commands, runs: int, timeout: int = TIMEOUT_SECONDS) -> Runs:
    samples: Runs = {name: [] for name in commands}
    for _ in range(runs):
        for name in random.sample(list(commands), len(commands)):
            samples[name].append(time_command(commands[name], timeout).sample)
    return samples


def measure_whole_process(command: list[str]) -> Round:
    return in_random_order(lambda allocator: time_command(with_preload(command, allocator.preload)))


def measure_self_reported(command: list[str]) -> Round:
    """Uses the metrics that `command` prints as a JSON object."""
    return in_random_order(
        lambda allocator: Measurement(json.loads(run_command(with_preload(command, allocator.preload))[0]))
    )
