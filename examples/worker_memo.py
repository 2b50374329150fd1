"""Each worker of a pool remembers every sample. The parent stays small, and kills them at the end.

The cure is to bound the memo. Run with `--cured` to see it.
"""

import functools
import multiprocessing
import sys
import time

CURED = "--cured" in sys.argv


@functools.lru_cache(maxsize=8 if CURED else None)
def load(number: int) -> bytes:
    time.sleep(0.005)
    return bytes([number % 256]) * (1 << 20)


def checksum(number: int) -> int:
    return load(number)[0]


if __name__ == "__main__":
    method = "spawn" if "--spawn" in sys.argv else "fork"
    with multiprocessing.get_context(method).Pool(2) as pool:
        pool.map(checksum, range(300), chunksize=5)
