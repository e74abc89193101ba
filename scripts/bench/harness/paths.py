"""Where the harness reads and writes."""

from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent
PROGRAM_SCRIPTS = BENCH / "workloads" / "programs"

ROOT = BENCH.parent.parent
BUILD_DIRECTORY = ROOT / "target" / "bench"
PEERS = ROOT / "target" / "peers"
RESULTS = BUILD_DIRECTORY / "results"
PAGE = ROOT / "docs" / "performance.md"
CHART = ROOT / "docs" / "performance.svg"
OVERHEAD_PAGE = ROOT / "docs" / "overhead.md"
