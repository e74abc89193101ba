#!/usr/bin/env python3
"""Generates the traces embedded in `jmalloc lab`. It needs sqlite3, and `make` to have run."""

import random
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness import paths

JMALLOC = paths.ROOT / "jmalloc"
TRACE_DIRECTORY = paths.ROOT / "lab" / "traces"
SEED = 1

# An id and its new size, or None to free it.
Calls = Iterator[tuple[int, int | None]]


def format_trace(calls: Iterable[tuple[int, int | None]]) -> str:
    """Returns `calls` as the text of a .rep file, with the newer header format."""
    sizes: dict[int, int] = {}
    lines = []
    live = peak = ids = 0
    for block, size in calls:
        lines.append(f"f {block}" if size is None else f"{'r' if block in sizes else 'a'} {block} {size}")
        live += (size or 0) - sizes.pop(block, 0)
        if size is not None:
            sizes[block] = size
        peak, ids = max(peak, live), max(ids, block + 1)
    return "\n".join(["1", str(ids), str(len(lines)), str(peak), *lines, ""])


def free_blocks(blocks: Iterable[int]) -> Calls:
    return ((block, None) for block in blocks)


def generate_tour() -> Calls:
    """A trace short enough to step through, covering each fit policy, realloc case and coalescing case."""
    yield from enumerate([700, 120, 250, 120, 450, 120, 900, 120])
    yield from free_blocks([2, 4, 0])
    yield from [(8, 240), (9, 430), (10, 680), (11, 1000)]
    yield from free_blocks([6])
    yield from [(5, 600), (1, 400), (11, 300), (12, 850)]
    yield from free_blocks([8, 9, 3, 10, 7, 5, 1, 11, 12])


def generate_coalescing() -> Calls:
    """Each round's blocks are larger than the previous round's, so they fit only in coalesced space."""
    rng = random.Random(SEED)
    first = 0
    for count in [256, 128, 64, 32, 16, 8, 4, 2, 1]:
        blocks = list(range(first, first + count))
        yield from ((block, 65536 // count - 8) for block in blocks)
        rng.shuffle(blocks)
        yield from free_blocks(blocks)
        first += count


def generate_alternating() -> Calls:
    """Live small blocks separate the free blocks, and later requests are too large for any of them."""
    pairs = 300
    yield from ((block, 360 if block % 2 else 40) for block in range(2 * pairs))
    yield from free_blocks(range(1, 2 * pairs, 2))
    yield from ((block, 400) for block in range(2 * pairs, 3 * pairs))
    yield from free_blocks([*range(0, 2 * pairs, 2), *range(2 * pairs, 3 * pairs)])


def generate_realloc() -> Calls:
    """Two buffers grow alternately, while short-lived small blocks obstruct in-place growth."""
    rounds, lifetime = 300, 8
    for step in range(rounds):
        yield from [(0, 200 * (step + 1)), (1, 72 * (step + 1)), (2 + step, 90)]
        if step >= lifetime:
            yield 2 + step - lifetime, None
    yield from free_blocks([0, 1, *range(2 + rounds - lifetime, 2 + rounds)])


def generate_random_sizes(live_count: int, replacement_count: int, seed: int) -> Calls:
    """Sizes up to 8 KiB: fills the heap, replaces blocks at random, and empties it."""
    rng = random.Random(seed)
    live: list[int] = []
    for block in range(live_count + replacement_count):
        if block >= live_count:
            yield live.pop(rng.randrange(live_count)), None
        live.append(block)
        yield block, rng.randint(1, 8192)
    rng.shuffle(live)
    yield from free_blocks(live)


def record_trace(command: list[str], trace: Path) -> None:
    with tempfile.NamedTemporaryFile() as recording:
        steps: list[list[str | Path]] = [
            [JMALLOC, "record", "--all", "-o", recording.name, "--", *command],
            [JMALLOC, "lab", recording.name, "--save", trace],
        ]
        for step in steps:
            subprocess.run(step, check=True, stdout=subprocess.DEVNULL)


def build_sqlite_command(rows: int) -> list[str]:
    statements = f"""
        create table notes(id integer primary key, topic integer, body text);
        with recursive n(i) as (select 1 union all select i + 1 from n where i < {rows})
          insert into notes select i, i * 37 % 11, printf('%.*c', i * 53 % 400, 'x') from n;
        create index by_body on notes(body);
        select topic, length(group_concat(body)) from notes group by topic;"""
    return ["sqlite3", "-init", "/dev/null", ":memory:", statements]


def main() -> None:
    generated = {
        "tour": generate_tour(),
        "coalescing": generate_coalescing(),
        "alternating": generate_alternating(),
        "realloc": generate_realloc(),
        "random": generate_random_sizes(live_count=600, replacement_count=800, seed=SEED),
    }
    for name, calls in generated.items():
        (TRACE_DIRECTORY / f"{name}.rep").write_text(format_trace(calls))
    record_trace(build_sqlite_command(rows=100), TRACE_DIRECTORY / "sqlite.rep")


if __name__ == "__main__":
    main()
