"""A private redis-server on loopback under redis-benchmark. Only the server is preloaded.

Distributions link Redis with jemalloc, which would serve malloc if nothing were preloaded. So the glibc
column preloads libc itself, and LD_DEBUG confirms which library the allocation functions bind to.
"""

import random
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .allocators import Allocator
from .errors import BenchError
from .measure import CLEAN_ENV, KIB_PER_MIB, Measurement, Round, in_random_order, run_command, with_preload
from .results import PEAK_MIB, SECONDS

SERVER = "redis-server"
TOOLS = (SERVER, "redis-benchmark", "redis-cli")
LOOPBACK = "127.0.0.1"
LIBC = "libc.so.6"
ALLOCATION_CALLS = ("malloc", "calloc", "realloc", "free", "malloc_usable_size")

START_TIMEOUT_SECONDS = 10
POLL_SECONDS = 0.005
CLIENTS = 8
PIPELINE = 100  # Deep enough that the server's work outweighs the system calls.
REQUESTS = 200 * CLIENTS * PIPELINE  # For each command.
KEYS = 200_000
VALUE_BYTES = (200, 300)  # The seed picks from this range; redis-benchmark picks the keys by itself.
RANDOM = "__rand_int__"


@dataclass(frozen=True)
class Server:
    pid: int
    port: int

    def query(self, *command: str) -> str:
        return self._run_client("redis-cli", *command).strip()

    def generate_load(self, *command: str) -> None:
        options = f"-q -c {CLIENTS} -P {PIPELINE} -n {REQUESTS} -r {KEYS}"
        self._run_client("redis-benchmark", *options.split(), *command)

    def get_peak_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / KIB_PER_MIB

    def _run_client(self, program: str, *arguments: str) -> str:
        return run_command([program, "-h", LOOPBACK, "-p", str(self.port), *arguments])[0]


def measure_redis(seed: int) -> Round:
    value = "v" * random.Random(seed).randint(*VALUE_BYTES)

    def measure(allocator: Allocator) -> Measurement:
        preload = allocator.preload or LIBC
        _check_bindings(preload)
        with _start_server(preload) as server:
            start = time.perf_counter()
            server.generate_load("SET", f"page:{RANDOM}", value)
            server.generate_load("HSET", f"user:{RANDOM}", f"field:{RANDOM}", RANDOM)
            server.generate_load("ZADD", "scores", RANDOM, f"player:{RANDOM}")
            server.generate_load("RPUSH", "queue", value)
            server.generate_load("DEL", f"page:{RANDOM}")
            seconds = time.perf_counter() - start
            if int(server.query("LLEN", "queue")) < REQUESTS or server.query("LINDEX", "queue", "0") != value:
                raise BenchError(f"{SERVER} lost data under {allocator.name}")
            return Measurement({SECONDS: seconds, PEAK_MIB: server.get_peak_mib()})

    return in_random_order(measure)


@cache
def _check_bindings(preload: str) -> None:
    _, trace = run_command(["env", "LD_DEBUG=bindings", "LD_BIND_NOW=1", f"LD_PRELOAD={preload}", SERVER, "--version"])
    bindings = re.findall(rf"binding file \S*{SERVER} \[0\] to (.+) \[0\]: normal symbol `(\w+)'", trace)
    bound_symbols = {symbol for library, symbol in bindings if library.endswith(preload)}
    if missing := [call for call in ALLOCATION_CALLS if call not in bound_symbols]:
        raise BenchError(f"{SERVER} does not bind {', '.join(missing)} to {preload}")


@contextmanager
def _start_server(preload: str) -> Iterator[Server]:
    port = _find_free_port()
    with tempfile.TemporaryDirectory() as directory:
        log = Path(directory, "log")
        log.touch()
        command = [SERVER, "--bind", LOOPBACK, "--port", str(port), "--save", "", "--logfile", str(log)]
        with subprocess.Popen(with_preload(command, preload), env=CLEAN_ENV, cwd=directory) as process:
            try:
                _wait_until_ready(process, log)
                yield Server(process.pid, port)
            finally:
                process.kill()


def _find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def _wait_until_ready(process: subprocess.Popen[bytes], log: Path) -> None:
    """Reads the log instead of connecting, in case another process has bound the port."""
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while "Ready to accept connections" not in log.read_text():
        if process.poll() is not None or time.monotonic() > deadline:
            raise BenchError(f"{SERVER} did not start:\n{log.read_text()}")
        time.sleep(POLL_SECONDS)
