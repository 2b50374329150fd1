"""Tells the library which cell each of the kernel's file names stands for.

The list is an open file with no name on disk, so the cells' text goes when the kernel does. The
library finds it among the process's descriptors whenever it saves or prints a record, and
crates/report/src/cells.rs reads it.
"""

from __future__ import annotations

import contextlib
import json
import linecache
import os
import re
import tempfile
from typing import Any

CELL_FILE = re.compile(r"^<ipython-input-|/ipykernel_\d+/[^/]+$")


class CellList:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.descriptor, path = tempfile.mkstemp(prefix="gpumem-cells-")
        os.unlink(path)
        self.listed: set[str] = set()
        # What IPython says of the user's cell that is running, and that cell's number.
        self.running: Any = None
        self.number: int | None = None
        self.add_earlier_cells()
        # No event comes between the naming of a cell's file and the running of its code.
        self.cache = shell.compile.cache
        shell.compile.cache = self.cache_and_add
        shell.events.register("pre_run_cell", self.begin)
        shell.events.register("post_run_cell", self.end)

    def close(self) -> None:
        self.shell.events.unregister("pre_run_cell", self.begin)
        self.shell.events.unregister("post_run_cell", self.end)
        self.shell.compile.cache = self.cache
        os.close(self.descriptor)

    def begin(self, info: Any) -> None:
        if info.store_history:
            self.running, self.number = info, None

    def end(self, result: Any) -> None:
        if result is None or result.info is self.running:
            self.running = None

    def cache_and_add(self, code: str, number: int = 0, *rest: Any, **named: Any) -> str:
        file: str = self.cache(code, number, *rest, **named)
        if not self.running:
            return file
        whole = lines_of(self.running.raw_cell)
        if self.number is None:
            self.number = number
            # A cell magic becomes one long call, and `%%time` reads better.
            self.add(file, number, "\n".join(whole) if is_cell_magic(code) else code)
        else:
            # Magics such as %%capture run the rest of their cell as a cell of its own.
            body = lines_of(named.get("raw_code") or code)
            offset = len(whole) - len(body)
            if whole[offset:] == body:
                self.add(file, self.number, code, offset)
        return file

    def add_earlier_cells(self) -> None:
        history = self.shell.history_manager.input_hist_parsed
        numbers: dict[str, list[int]] = {}
        for number, code in enumerate(history):
            numbers.setdefault(code.strip(), []).append(number)
        for file in filter(CELL_FILE.search, list(linecache.cache)):
            code = "".join(linecache.getlines(file))
            runs = numbers.get(code.strip(), [])
            # %reset empties the history, and the count goes on.
            if len(history) < self.shell.execution_count:
                words = getattr(self.shell.compile, "format_code_name", lambda file: None)(file)
                runs = [int(digits) for digits in re.findall(r"\d+", words[1])] if words else []
            for number in runs:
                self.add(file, number, code)

    def add(self, file: str, number: int, text: str, offset: int = 0) -> None:
        entry: dict[str, object] = {"file": file, "number": number, "offset": offset}
        if file not in self.listed:
            entry["text"] = text
        # A full disk must not keep the cell from running.
        with contextlib.suppress(OSError):
            os.write(self.descriptor, f"\n{json.dumps(entry)}\n".encode())
            self.listed.add(file)


def lines_of(cell: str) -> list[str]:
    """IPython does not count blank lines at the top of a cell."""
    return re.sub(r"\A\s*\n", "", cell).rstrip().split("\n")


def is_cell_magic(code: str) -> bool:
    return code.startswith("get_ipython().run_cell_magic(")
