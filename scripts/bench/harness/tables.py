"""A table of text, for the terminal or for Markdown."""

from dataclasses import dataclass


def format_significant(value: float) -> str:
    """Rounds `value` to two significant digits and at most three decimals. Further digits are noise."""
    rounded = f"{value:.1e}"
    decimals = min(max(0, 1 - int(rounded.partition("e")[2])), 3)
    return f"{float(rounded):.{decimals}f}"


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]

    def to_text(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligned = ["  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines]
        return "\n".join([f"{self.title}. {self.caption}", *aligned])

    def to_markdown(self) -> str:
        separator = ["---"] + ["---:"] * (len(self.header) - 1)
        lines = [f"| {' | '.join(line)} |" for line in [self.header, separator, *self.rows]]
        return "\n".join([f"### {self.title}", "", self.caption, "", *lines])
