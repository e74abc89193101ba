"""Rewrites the generated part of a documentation page, and the chart."""

import re
from pathlib import Path

from . import paths
from .chart import draw_chart
from .errors import BenchError
from .report import build_suite_table, build_summary_tables, find_peer_wins
from .results import Results
from .suites import PATTERNS, PROGRAMS

BEGIN = "<!-- figures:begin -->\n"
END = "<!-- figures:end -->"


def check_can_write(suites: list[str]) -> None:
    """Raises BenchError if write_docs would fail, so that a benchmark can fail before it measures."""
    if PATTERNS not in suites or PROGRAMS not in suites:
        raise BenchError(f"--write-docs needs the suites {PATTERNS} and {PROGRAMS}, which the summary compares")
    _read_surrounding_text(paths.PAGE)


def write_docs(results: Results) -> None:
    check_can_write(list(results.suites))
    paths.CHART.write_text(draw_chart(results))
    replace_generated_text(paths.PAGE, _format_results(results))


def replace_generated_text(page: Path, text: str) -> None:
    before, after = _read_surrounding_text(page)
    page.write_text(f"{before}{BEGIN}\n{text}\n\n{END}{after}")


def replace_section(page: Path, section: str) -> None:
    """Replaces the generated section with the same heading, or inserts `section` before the last one."""
    text = page.read_text()
    before, after = _read_surrounding_text(page)
    old = re.split(r"\n+(?=### )", text[len(before + BEGIN) : -len(END + after)].strip())
    new = [section if each.partition("\n")[0] == section.partition("\n")[0] else each for each in old]
    replace_generated_text(page, "\n\n".join(new if section in new else [*old[:-1], section, *old[-1:]]))


def _read_surrounding_text(page: Path) -> tuple[str, str]:
    """Returns the text before BEGIN and the text after END."""
    before, _, rest = page.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise BenchError(f"{page} needs the line {BEGIN.strip()} and, after it, {END}")
    return before, after


def _format_results(results: Results) -> str:
    sections = [
        f"![Time and memory ratios against each peer, on patterns and on real programs]({paths.CHART.name})",
        *(table.to_markdown() for table in build_summary_tables(results)),
        _format_peer_wins(results),
        *(build_suite_table(results, suite).to_markdown() for suite in results.suites),
        _format_conditions(results),
    ]
    return "\n\n".join(sections)


def _format_peer_wins(results: Results) -> str:
    items = [
        f"- {title}\n" + "\n".join(f"  - {win}" for win in wins) for title, wins in find_peer_wins(results).items()
    ]
    introduction = f"Every metric on which a peer is better, with the best peer and its ratio to {results.subject}."
    return "### Where a peer wins\n\n" + (
        "\n".join([introduction, "", *items]) if items else "No peer is better on any metric."
    )


def _format_conditions(results: Results) -> str:
    conditions = {
        **results.host,
        "Peers": ", ".join(f"{name} ({version})" for name, version in results.peers.items()),
        "Seed": str(results.seed),
        "Runs": ", ".join(f"{suite} {results.get_run_count(suite)}" for suite in results.suites),
    }
    return "### Conditions\n\n" + "\n".join(f"- {name}: {value}" for name, value in conditions.items())
