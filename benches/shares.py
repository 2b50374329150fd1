"""Says where gpumem's processor time goes in each workload's steps. It needs `perf`."""

import argparse
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import overhead
import paired

PARTS = ["Hooks that only pass a call on", "Taking samples", "gpumem's own thread"]
# What runs for every heap call and every op, whatever is sampled.
HOOKS = re.compile(
    r"^(free|malloc|calloc|realloc|posix_memalign|aligned_alloc|TFE_|tsl::)|gpumem::tensorflow|InFlight"
)


def shares(data: Path) -> Counter[str]:
    """The samples that fell in each part, out of 10,000."""
    report = ["perf", "report", "-i", str(data), "--stdio", "-q", "-t", "\t"]
    rows = paired.run([*report, "--fields", "sample,comm,dso,sym"]).stdout.splitlines()
    counts: Counter[str] = Counter()
    for row in filter(None, rows):
        count, thread, library, symbol = (cell.strip() for cell in row.split("\t", 3))
        if thread.startswith("gpumem"):
            part = PARTS[2]
        elif library == "libgpumem.so":
            part = PARTS[0 if HOOKS.search(symbol.removeprefix("[.] ")) else 1]
        else:
            part = "The program"
        counts[part] += int(count)
    return Counter({part: 10_000 * count // counts.total() for part, count in counts.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    gpumem = paired.tools(parser.parse_args().library)["gpumem"]
    columns = []
    with tempfile.TemporaryDirectory() as folder:
        for workload in overhead.WORKLOADS:
            data = Path(folder) / f"{workload}.data"
            script = str(paired.WORKLOADS / "sampled.py")
            paired.run([*gpumem, sys.executable, script, workload, str(data)])
            columns.append(shares(data))
    print(f"| | {' | '.join(overhead.WORKLOADS)} |")
    for part in PARTS:
        print(f"| {part} | {' | '.join(f'{own[part] / 100:.1f}%' for own in columns)} |")


if __name__ == "__main__":
    main()
