"""Builds, serialises and compresses records in several threads."""

import hashlib
import json
import random
import zlib
from concurrent.futures import ThreadPoolExecutor


def digest(seed: int) -> str:
    rng = random.Random(seed)
    records = {
        f"key{i}": [rng.random(), "x" * rng.randrange(2000), list(range(i % 30))]
        for i in range(10000)
    }
    packed = zlib.compress(json.dumps(records).encode())
    assert json.loads(zlib.decompress(packed)) == records
    return hashlib.sha256(packed).hexdigest()


with ThreadPoolExecutor(4) as pool:
    print("\n".join(pool.map(digest, range(6))))
