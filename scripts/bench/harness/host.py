"""Describes the machine on which the results were measured."""

import os
import platform
import re
from pathlib import Path

GIB = 1 << 30


def describe_host() -> dict[str, str]:
    model = _search_file("/proc/cpuinfo", r"model name\s*: (.+)") or "unknown processor"
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB
    cores = len(os.sched_getaffinity(0))
    thp_mode = _search_file("/sys/kernel/mm/transparent_hugepage/enabled", r"\[(\w+)\]") or "unavailable"
    return {
        "Hardware": f"{model} ({platform.machine()}), {cores} cores, {memory_gib:.0f} GiB",
        "Kernel": f"Linux {platform.release()}",
        "Transparent huge pages": thp_mode,
    }


def _search_file(path: str, pattern: str) -> str | None:
    file = Path(path)
    match = re.search(pattern, file.read_text()) if file.exists() else None
    return match[1] if match else None
