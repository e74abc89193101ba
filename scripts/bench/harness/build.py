"""Builds the workloads and the peers. Both steps skip what is up to date."""

import subprocess

from . import paths
from .errors import BenchError, require_tools


def build_workloads() -> None:
    require_tools("make", "cc", "g++", "rustc")
    _build("the workloads", ["make", "-s", "-C", str(paths.BENCH), f"OUT={paths.BUILD_DIRECTORY}"])


def build_integrations() -> None:
    _build(
        "the integration variants",
        ["make", "-s", "-C", str(paths.BENCH), f"OUT={paths.BUILD_DIRECTORY}", "integrations"],
    )


def build_peers(names: list[str]) -> None:
    if names:
        _build("the peers", [str(paths.BENCH / "peers.sh"), str(paths.PEERS), *names])


def _build(description: str, command: list[str]) -> None:
    if subprocess.run(command, check=False).returncode:
        raise BenchError(f"cannot build {description}")
