"""Every ratio is a competitor's median divided by the subject's, so above 1 the subject is better."""

from statistics import geometric_mean, median

from .results import PEAK_MIB, SECONDS, Results, compute_medians

RSS_FLOOR_MIB = 16  # Smaller peaks count as this, so that tiny heaps do not skew the mean.
FLOORS = {SECONDS: 0, PEAK_MIB: RSS_FLOOR_MIB}
METRIC_NAMES = {SECONDS: "time", PEAK_MIB: "memory"}


class Ratios:
    """One metric of one suite."""

    def __init__(self, results: Results, suite: str, metric: str) -> None:
        self._peers = list(results.peers)
        self._by_workload: dict[str, dict[str, float]] = {}
        for workload, runs in results.suites[suite].items():
            values = {name: max(value, FLOORS[metric]) for name, value in compute_medians(runs, metric).items()}
            self._by_workload[workload] = {name: values[name] / values[results.subject] for name in results.competitors}

    def mean(self, competitor: str) -> float:
        return geometric_mean(ratios[competitor] for ratios in self._by_workload.values())

    def median(self, competitor: str) -> float:
        return median(ratios[competitor] for ratios in self._by_workload.values())

    def find_best_peer(self, workload: str) -> tuple[str, float]:
        ratios = self._by_workload[workload]
        peer = min(self._peers, key=ratios.__getitem__)
        return peer, ratios[peer]
