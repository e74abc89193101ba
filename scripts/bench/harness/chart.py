"""Draws the summary as an SVG bar chart, with an opaque background so that it is legible in any theme."""

from html import escape

from .ratios import METRIC_NAMES, Ratios
from .report import format_ratio
from .results import Results
from .suites import PATTERNS, PROGRAMS, SUITES

BACKGROUND, TEXT_COLOUR, AXIS_COLOUR = "#ffffff", "#1f2328", "#8c959f"
COLOURS = {PATTERNS: "#0072b2", PROGRAMS: "#e69f00"}  # Distinct under the common forms of colour blindness.

# In pixels.
MARGIN = 20
LINE_HEIGHT = 26
PANEL_WIDTH = 400
LABEL_WIDTH = 80
MAX_BAR_WIDTH = 260
BAR_HEIGHT = 16
GROUP_HEIGHT = 46
GAP = 6
LEGEND_STEP = 130
BARS_TOP = MARGIN + 3 * LINE_HEIGHT


def draw_chart(results: Results) -> str:
    ratios = {metric: {suite: Ratios(results, suite, metric) for suite in COLOURS} for metric in METRIC_NAMES}
    means = [each.mean(peer) for panel in ratios.values() for each in panel.values() for peer in results.peers]
    scale = MAX_BAR_WIDTH / max(1, *means)
    width = 2 * MARGIN + len(ratios) * PANEL_WIDTH
    height = BARS_TOP + len(results.peers) * GROUP_HEIGHT + LINE_HEIGHT + GAP
    title = f"Each peer's result divided by {results.subject}'s (geometric mean): above 1, {results.subject} is better"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" '
        f'font-family="Helvetica, Arial, DejaVu Sans, sans-serif" font-size="13" fill="{TEXT_COLOUR}" role="img">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{width}" height="{height}" rx="{GAP}" fill="{BACKGROUND}"/>',
        _draw_text(MARGIN, MARGIN + GAP, title, bold=True),
        *_draw_legend(),
    ]
    for index, (metric, by_suite) in enumerate(ratios.items()):
        left = MARGIN + index * PANEL_WIDTH + LABEL_WIDTH
        parts += _draw_panel(left, METRIC_NAMES[metric].capitalize(), by_suite, list(results.peers), scale)
    return "\n".join([*parts, "</svg>\n"])


def _draw_legend() -> list[str]:
    parts = []
    center_y = MARGIN + GAP + LINE_HEIGHT
    for index, (suite, colour) in enumerate(COLOURS.items()):
        left = MARGIN + index * LEGEND_STEP
        parts += [
            _draw_bar(left, center_y, BAR_HEIGHT, colour),
            _draw_text(left + BAR_HEIGHT + GAP, center_y, SUITES[suite].title),
        ]
    return parts


def _draw_panel(left: float, title: str, by_suite: dict[str, Ratios], peers: list[str], scale: float) -> list[str]:
    parity, bottom = left + scale, BARS_TOP + len(peers) * GROUP_HEIGHT
    parts = [
        _draw_text(left, BARS_TOP - LINE_HEIGHT / 2, title, bold=True),
        f'<path d="M{parity:.1f} {BARS_TOP}V{bottom}" stroke="{AXIS_COLOUR}" stroke-dasharray="4 3"/>',
        _draw_text(parity, bottom + LINE_HEIGHT / 2, "1 = equal", anchor="middle"),
    ]
    for index, peer in enumerate(peers):
        center_y = BARS_TOP + (index + 0.5) * GROUP_HEIGHT
        parts.append(_draw_text(left - GAP, center_y, peer, anchor="end"))
        for row, (suite, ratios) in enumerate(by_suite.items()):
            ratio = ratios.mean(peer)
            y = center_y + (row - 0.5) * BAR_HEIGHT
            parts.append(_draw_bar(left, y, ratio * scale, COLOURS[suite]))
            parts.append(_draw_text(left + max(ratio, 1) * scale + GAP, y, format_ratio(ratio)))
    return parts


def _draw_bar(left: float, center_y: float, length: float, colour: str) -> str:
    top = center_y - BAR_HEIGHT / 2
    return f'<rect x="{left:.1f}" y="{top:.1f}" width="{length:.1f}" height="{BAR_HEIGHT - 1}" fill="{colour}"/>'


def _draw_text(x: float, center_y: float, text: str, anchor: str = "start", bold: bool = False) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x:.1f}" y="{center_y:.1f}" dy="0.35em" text-anchor="{anchor}"{weight}>{escape(text)}</text>'
