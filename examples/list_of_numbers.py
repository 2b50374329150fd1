"""A recording passes through a Python list, which takes eight times the array's memory.

The cure is to stay with the array. Run with `--cured` to see it.
"""

import struct
import sys

import numpy as np
import numpy.typing as npt


def pack(samples: npt.NDArray[np.float32], cured: bool) -> bytes:
    if cured:
        return bytes(samples.tobytes())
    numbers = samples.tolist()
    return struct.pack(f"{len(numbers)}f", *numbers)


def main(cured: bool) -> None:
    recording = np.ones(10_000_000, np.float32)
    for _ in range(4):
        pack(recording, cured)


if __name__ == "__main__":
    main("--cured" in sys.argv)
