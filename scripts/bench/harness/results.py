"""Raw samples, and the JSON file from which every table can be regenerated."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

from .errors import BenchError

Sample = dict[str, float]  # By metric.
Runs = dict[str, list[Sample]]  # By allocator.
SuiteRuns = dict[str, Runs]  # By workload.

SECONDS = "seconds"
PEAK_MIB = "peak MiB"


@dataclass
class Results:
    host: dict[str, str]
    seed: int
    subject: str
    others: list[str]  # Libraries that are shown beside the peers but never count as the best peer.
    peers: dict[str, str]  # Versions by name.
    suites: dict[str, SuiteRuns] = field(default_factory=dict)

    @property
    def competitors(self) -> list[str]:
        return [*self.others, *self.peers]

    @property
    def allocators(self) -> list[str]:
        return [self.subject, *self.competitors]

    def get_run_count(self, suite: str) -> int:
        return len(next(iter(self.suites[suite].values()))[self.subject])

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @staticmethod
    def load(path: Path) -> "Results":
        try:
            return Results(**json.loads(path.read_text()))
        except (ValueError, TypeError) as error:
            raise BenchError(f"{path} does not contain benchmark results: {error}") from error


def compute_medians(runs: Runs, metric: str) -> dict[str, float]:
    """Returns each allocator's median of `metric`."""
    return {name: median(sample[metric] for sample in samples) for name, samples in runs.items()}
