"""The libraries under test."""

import platform
import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import paths
from .build import build_peers
from .errors import BenchError, require_tools


@dataclass(frozen=True)
class Allocator:
    name: str
    preload: str  # The value of LD_PRELOAD: an absolute path, or empty for glibc.
    version: str = ""


GLIBC = Allocator("glibc", "", platform.libc_ver()[1])
PEER_NAMES = ("mimalloc", "snmalloc", "tcmalloc", "jemalloc", GLIBC.name)


def load_peers(names: list[str]) -> list[Allocator]:
    build_peers([name for name in names if name != GLIBC.name])
    return [GLIBC if name == GLIBC.name else _load_built_peer(name) for name in names]


def load_libraries(libraries: list[Path]) -> list[Allocator]:
    """Names each library after its file, with a number added where that name is taken."""
    allocators = []
    used_names = set(PEER_NAMES)
    for library in libraries:
        name = stem = library.stem.removeprefix("lib")
        number = 1
        while name in used_names:
            number += 1
            name = f"{stem}-{number}"
        used_names.add(name)
        allocators.append(Allocator(name, _resolve_preload(library)))
    return allocators


def _load_built_peer(name: str) -> Allocator:
    version_file = paths.PEERS / f"{name}.version"
    version = version_file.read_text().strip() if version_file.exists() else "unknown version"
    return Allocator(name, _resolve_preload(paths.PEERS / f"{name}.so"), version)


def _resolve_preload(library: Path) -> str:
    """Returns the absolute path. Rejects a library that lacks malloc, because that would measure glibc."""
    if not library.is_file():
        raise BenchError(f"{library} is not a file")
    require_tools("nm")
    preload = str(library.resolve())
    symbols = subprocess.run(["nm", "-Dj", "--defined-only", preload], capture_output=True, text=True, check=False)
    if "malloc" not in symbols.stdout.split():
        raise BenchError(f"{library} does not export malloc")
    return preload
