"""Finds gpumem's library and command, and runs the command."""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

LIBRARY = "libgpumem.so"


class Failure(Exception):
    """Its text is for the user."""


def loaded_library() -> Path | None:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        for line in maps:
            # It has been deleted if gpumem was installed again while the kernel ran.
            if line.endswith((f"/{LIBRARY}\n", f"/{LIBRARY} (deleted)\n")):
                return Path(line.split(maxsplit=5)[5]).with_name(LIBRARY)
    return None


def find() -> Path:
    """The command that goes with the loaded library, or else with this package."""
    library, package = loaded_library(), Path(__file__).resolve().parent
    places = [library.with_name("gpumem"), library.parent.parent / "bin/gpumem"] if library else []
    places += [Path(sysconfig.get_path("scripts"), "gpumem"), Path(shutil.which("gpumem") or "")]
    # pip's --user and --prefix put it in the bin beside lib/python3.x/site-packages.
    places += [folder / "bin/gpumem" for folder in list(package.parents)[3:4]]
    places += [package.parent.parent / "target/release/gpumem"]
    for place in places:
        if place.is_file():
            return place
    raise Failure("cannot find the gpumem command; install gpumem with pip, or put it on PATH")


def run(*arguments: str) -> subprocess.CompletedProcess[str]:
    """Raises `Failure` unless it succeeds."""
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run(
        [str(find()), *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode != 0:
        reason = done.stderr.strip() or f"the command ended with status {done.returncode}"
        raise Failure(reason[len("gpumem: ") :] if reason.startswith("gpumem: ") else reason)
    return done
