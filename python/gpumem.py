"""An IPython extension. After `%load_ext gpumem`, `%gpumem` reports on the running kernel."""

from __future__ import annotations

import json
import linecache
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

# The saved record is never older than this.
STALEST_SECONDS = 2


def load_ipython_extension(shell: Any) -> None:
    def gpumem(line: str) -> None:
        """Prints gpumem's report on this kernel. It takes the flags of `gpumem report`."""
        report(shlex.split(line), cells(shell))

    shell.register_magic_function(gpumem, "line")


def cells(shell: Any) -> dict[str, dict[str, str]]:
    """Each cell that has run, by the file name that its frames have."""
    # Older versions of IPython do not name their cells.
    describe = getattr(shell.compile, "format_code_name", lambda file: None)
    found = {}
    for file in list(linecache.cache):
        words = describe(file)
        if words or file.startswith("<ipython-input") or "/ipykernel_" in file:
            name = " ".join(words) if words else file
            found[file] = {"name": name, "text": "".join(linecache.getlines(file))}
    return found


def command() -> Path | None:
    """The command that was installed with the library that this process has loaded."""
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        if line.endswith("/libgpumem.so"):
            folder = Path(line.split(maxsplit=5)[5]).parent
            places = [folder / "gpumem", folder.parent / "bin/gpumem"]
            return next((place for place in places if place.is_file()), Path("gpumem"))
    return None


def report(flags: list[str], known: dict[str, dict[str, str]]) -> None:
    program = command()
    if program is None:
        print(
            "gpumem: this kernel was started without libgpumem.so in LD_PRELOAD",
            file=sys.stderr,
        )
        return
    time.sleep(STALEST_SECONDS)
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(known, file)
        file.flush()
        arguments = [str(program), "report", str(os.getpid()), "--cells", file.name, *flags]
        done = subprocess.run(arguments, capture_output=True, text=True, errors="replace")
    print(done.stdout, end="")
    print(done.stderr, end="", file=sys.stderr)
