"""Times the merging of 1,000 ranks, and the page of the largest record."""

import argparse
import json
import statistics
import struct
import sys
import tempfile
import time
import zlib
from pathlib import Path

import msgpack
import paired

RANKS = 1000
ROUNDS = 5
ROOT = Path(__file__).resolve().parent.parent
# The places of these fields in a record's process. docs/record-format.md has the layout.
HAS_ENDED, RANK, GIST = 5, 11, 12


def seconds(command: list[str]) -> float:
    started = time.perf_counter()
    paired.run(command)
    return time.perf_counter() - started


def copy_as_ranks(record: bytes, runs: Path, has_ended: bool) -> None:
    reader = msgpack.Unpacker(strict_map_key=False)
    reader.feed(record[24:])
    fields = msgpack.Packer().pack_array_header(reader.read_array_header())
    process, rest = reader.unpack(), record[24 + reader.tell() :]
    process[HAS_ENDED], process[GIST] = has_ended, process[GIST] if has_ended else None
    for index in range(RANKS):
        process[RANK][1] = index
        body = fields + msgpack.packb(process) + rest
        (runs / str(index)).mkdir(exist_ok=True, parents=True)
        header = record[:12] + struct.pack("<IQ", zlib.crc32(body), len(body))
        (runs / str(index) / "1-1.gpumem").write_bytes(header + body)


def merge(gpumem: str, folder: Path) -> None:
    ranks = ["env", "RANK=0", f"WORLD_SIZE={RANKS}", gpumem, "run", "--dir", str(folder / "fit")]
    paired.run([*ranks, sys.executable, str(paired.WORKLOADS / "timed.py"), "fit"])
    record, runs = max(file.read_bytes() for file in folder.glob("fit/*/*.gpumem")), folder / "job"
    for has_ended in (True, False):
        copy_as_ranks(record, runs, has_ended)
        report = [gpumem, "report", str(runs), "--format", "json"]
        assert len(json.loads(paired.run(report).stdout)["ranks"]) == RANKS
        own = [seconds(report) for _ in range(ROUNDS)]
        peer = [seconds(["sh", "-c", f"cat {runs}/*/* > /dev/null"]) for _ in range(ROUNDS)]
        print(
            f"{RANKS} {'finished' if has_ended else 'killed'} ranks of"
            f" {len(record) / 2**20:.1f} MiB merge in {statistics.median(own):.2f} s,"
            f" which is {paired.ratio(own, peer)} times cat."
        )


def page(gpumem: str, folder: Path, name: str, command: list[str]) -> None:
    runs, html = folder / name, folder / "page.html"
    paired.run([gpumem, "run", "--sample", "0", "--dir", str(runs), *command])
    writing = seconds([gpumem, "report", str(runs), "--format", "html", "-o", str(html)])
    browse = [
        ROOT / ".venvs/readers/bin/python",
        ROOT / "tests/programs/browse.py",
        html,
        "",
        "a.png",
    ]
    opening = [json.loads(paired.run(list(map(str, browse))).stdout) for _ in range(ROUNDS)]
    record_mib = sum(file.stat().st_size for file in runs.glob("*/*.gpumem")) / 2**20
    print(
        f"{name}: a record of {record_mib:.1f} MiB gives a page of"
        f" {html.stat().st_size / 2**20:.1f} MiB in {writing:.2f} s, which opens in"
        f" {statistics.median(seen['milliseconds'] for seen in opening) / 1000:.2f} s."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    gpumem = str(parser.parse_args().library.resolve().with_name("gpumem"))
    with tempfile.TemporaryDirectory() as name:
        folder, timed = Path(name), str(paired.WORKLOADS / "timed.py")
        merge(gpumem, folder)
        page(gpumem, folder, "exact fit", [sys.executable, timed, "fit"])
        page(
            gpumem, folder, "many lines", [sys.executable, str(paired.WORKLOADS / "many_lines.py")]
        )


if __name__ == "__main__":
    main()
