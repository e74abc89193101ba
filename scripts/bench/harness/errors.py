"""The error that terminates a benchmark with a message and no traceback."""

import shutil


class BenchError(Exception):
    """A failure that the user can correct, such as a missing tool."""


def require_tools(*tools: str) -> None:
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        raise BenchError(f"not installed: {', '.join(missing)}")
