"""Measures an allocator's start-up time and RSS in a process that makes few allocations."""

from . import paths
from .allocators import GLIBC, Allocator
from .measure import Measurement, Round, run_command, with_preload

SPAWNS_PER_RUN = 400  # For each allocator.
ADDED_MICROSECONDS = "µs added to /bin/true"
RESIDENT_KIB = "KiB resident in a small process"
ADDED_KIB = "KiB more than under glibc"


def measure_process_start(allocators: list[Allocator]) -> dict[str, Measurement]:
    libraries = [allocator for allocator in allocators if allocator != GLIBC]
    output, _ = run_command(
        [str(paths.BUILD_DIRECTORY / "spawn"), str(SPAWNS_PER_RUN), *(each.preload for each in libraries)]
    )
    added = {GLIBC: 0.0, **dict(zip(libraries, map(float, output.split()), strict=True))}
    return {allocator.name: Measurement({ADDED_MICROSECONDS: added[allocator]}) for allocator in allocators}


def measure_small_process(seed: int) -> Round:
    command = [str(paths.BUILD_DIRECTORY / "small_process"), str(seed)]

    def measure(allocators: list[Allocator]) -> dict[str, Measurement]:
        kib = {each: int(run_command(with_preload(command, each.preload))[0]) for each in {GLIBC, *allocators}}
        return {
            each.name: Measurement({RESIDENT_KIB: kib[each], ADDED_KIB: kib[each] - kib[GLIBC]}) for each in allocators
        }

    return measure
