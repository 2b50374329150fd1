"""Parsing leaves a few small blocks among many that are freed, so glibc keeps all their pages.

The cure is malloc_trim, which gives the pages between them back. Run with `--cured` to see it.
"""

import ctypes
import sys


def load_index() -> list[bytes]:
    documents = [b"x" * (20_000 + number % 977) for number in range(11_000)]
    return documents[::100]


def main(cured: bool) -> None:
    index = load_index()
    if cured:
        ctypes.CDLL(None).malloc_trim(0)
    for _ in range(2_000):
        b"".join(index).count(b"y")


if __name__ == "__main__":
    main("--cured" in sys.argv)
