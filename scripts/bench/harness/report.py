"""Turns results into tables, and finds where a peer wins."""

from .ratios import METRIC_NAMES, RSS_FLOOR_MIB, Ratios
from .results import PEAK_MIB, SECONDS, Results, compute_medians
from .startup import ADDED_KIB
from .suites import PATTERNS, PROGRAMS, SUITES
from .tables import Table

RATIO_DIGITS = 2
INTEGER_FORMAT_THRESHOLD = 100


def build_summary_tables(results: Results) -> list[Table]:
    """Returns the summaries. The first has the pattern and real-program ratios, if both were measured."""
    headline = [(PATTERNS, "mean"), (PATTERNS, "median"), (PROGRAMS, "mean")]
    rest = [(suite, "mean") for suite in SUITES if SUITES[suite].has_ratios and suite not in (PATTERNS, PROGRAMS)]
    tables = [
        _build_summary("Summary", results, headline),
        _build_summary("Summary of the other suites", results, rest),
    ]
    return [table for table in tables if len(table.header) > 1]


def build_suite_table(results: Results, suite: str) -> Table:
    return _build_ratio_table(results, suite) if SUITES[suite].has_ratios else _build_metric_table(results, suite)


def find_peer_wins(results: Results) -> dict[str, list[str]]:
    """Returns, by suite title, a description of each metric on which the best peer is better."""
    wins = {
        SUITES[suite].title: _find_ratio_wins(results, suite)
        if SUITES[suite].has_ratios
        else _find_metric_wins(results, suite)
        for suite in results.suites
    }
    return {title: phrases for title, phrases in wins.items() if phrases}


def format_ratio(ratio: float) -> str:
    return f"{ratio:.{RATIO_DIGITS}f}"


def _format_value(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= INTEGER_FORMAT_THRESHOLD else f"{value:.3g}"


def _build_summary(title: str, results: Results, columns: list[tuple[str, str]]) -> Table:
    header = ["Against"]
    rows = [[competitor] for competitor in results.competitors]
    for metric, metric_name in METRIC_NAMES.items():
        for suite, average in columns:
            if suite not in results.suites:
                continue
            ratios = Ratios(results, suite, metric)
            header.append(f"{metric_name.capitalize()}: " + (suite if average == "mean" else "median pattern"))
            for row, competitor in zip(rows, results.competitors, strict=True):
                row.append(format_ratio(ratios.mean(competitor) if average == "mean" else ratios.median(competitor)))
    caption = (
        f"Geometric means of the other allocator's result divided by {results.subject}'s: above 1, "
        f"{results.subject} is better. Memory is peak RSS, counted as at least {RSS_FLOOR_MIB} MiB."
    )
    return Table(title, caption, header, rows)


def _describe_runs(results: Results, suite: str) -> str:
    count = results.get_run_count(suite)
    return "one run" if count == 1 else f"median of {count} runs"


def _build_ratio_table(results: Results, suite: str) -> Table:
    ratios = [Ratios(results, suite, metric) for metric in METRIC_NAMES]
    rows = []
    for workload, runs in results.suites[suite].items():
        seconds, mib = compute_medians(runs, SECONDS), compute_medians(runs, PEAK_MIB)
        values = [f"{seconds[name]:.3f} / {mib[name]:.0f}" for name in results.allocators]
        best = [f"{peer} {format_ratio(ratio)}" for peer, ratio in (each.find_best_peer(workload) for each in ratios)]
        rows.append([workload, *values, *best])
    header = ["Workload", *results.allocators, *(f"Best peer: {name}" for name in METRIC_NAMES.values())]
    return Table(SUITES[suite].title, f"Seconds / peak MiB, {_describe_runs(results, suite)}.", header, rows)


def _compute_metric_medians(results: Results, suite: str) -> dict[str, dict[str, float]]:
    """Medians by metric and then by allocator."""
    workloads = results.suites[suite].values()
    return {metric: compute_medians(runs, metric) for runs in workloads for metric in runs[results.subject][0]}


def _build_metric_table(results: Results, suite: str) -> Table:
    rows = [
        [metric, *(_format_value(values[name]) for name in results.allocators)]
        for metric, values in _compute_metric_medians(results, suite).items()
    ]
    caption = f"Lower is better; {_describe_runs(results, suite)}."
    return Table(SUITES[suite].title, caption, ["Metric", *results.allocators], rows)


def _find_ratio_wins(results: Results, suite: str) -> list[str]:
    wins = []
    for metric, metric_name in METRIC_NAMES.items():
        ratios = Ratios(results, suite, metric)
        best = {workload: ratios.find_best_peer(workload) for workload in results.suites[suite]}
        losses = sorted((ratio, name, peer) for name, (peer, ratio) in best.items() if round(ratio, RATIO_DIGITS) < 1)
        if losses:
            phrases = (f"`{name}` ({peer}, {format_ratio(ratio)})" for ratio, name, peer in losses)
            wins.append(f"{metric_name}: {', '.join(phrases)}")
    return wins


def _find_metric_wins(results: Results, suite: str) -> list[str]:
    wins = []
    for metric, values in _compute_metric_medians(results, suite).items():
        peer = min(results.peers, key=values.__getitem__)
        peer_value, subject_value = values[peer], values[results.subject]
        if peer_value < subject_value and metric != ADDED_KIB:  # ADDED_KIB is derived from RESIDENT_KIB.
            wins.append(f"{metric}: {peer}, {_format_value(peer_value)} against {_format_value(subject_value)}")
    return wins
