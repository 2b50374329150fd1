"""Times searches for holders, and weighs them. Usage: holders.py LIBRARY"""

import re
import sys
from pathlib import Path

from paired import WORKLOADS, figures, run, spread, tools

ROUNDS = 3
SHAPES = {
    "tensors": "A list of tensors, with TensorFlow imported",
    "numbers": "10 million floats in a list",
    "instances": "5 million instances, each with a float",
    "shuffled": "10 million floats in a shuffled list",
}


def measure(library: Path, shape: str) -> tuple[int, float, float]:
    """The objects and seconds of the slowest search, and the MiB that searches added."""
    done = run([*tools(library)["gpumem"], sys.executable, str(WORKLOADS / "heaps.py"), shape])
    log = done.stderr.partition("measuring")[2]
    searches = re.findall(r"passed (\d+) objects in ([\d.]+) s", log)
    if not searches:
        sys.exit(f"there was no search:\n{done.stderr}")
    objects, seconds = max(searches, key=lambda search: float(search[1]))
    return int(objects), float(seconds), figures(done)[0]


def main(library: Path) -> None:
    print("| Heap | Objects passed | Seconds | MiB added |")
    for shape, title in SHAPES.items():
        objects, seconds, mib = zip(*(measure(library, shape) for _ in range(ROUNDS)), strict=True)
        print(f"| {title} | {max(objects):,} | {spread([*seconds], 2)} | {spread([*mib])} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
