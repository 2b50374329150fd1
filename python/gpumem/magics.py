"""`%gpumem` and `%%gpumem`."""

from __future__ import annotations

import os
import shlex
import sys
from typing import Any

from IPython.core.error import UsageError

from . import command
from .cells import lines_of

CELL_MAGIC = "%%gpumem"
CELL_MARK = "cell-start"
ALARMS = ("gpumem: GROWING", "gpumem: OUT-OF-MEMORY")
USAGE = "use %gpumem, %gpumem mark [NAME], %gpumem diff [NAME [NAME]] or %gpumem report [FLAGS]"


class Magics:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.last_mark: str | None = None
        # What IPython says of the running cell, if that began with %%gpumem.
        self.measured: Any = None
        shell.register_magic_function(self.line_magic, "line", "gpumem")
        shell.register_magic_function(self.cell_magic, "cell", "gpumem")
        shell.input_transformers_cleanup.append(without_cell_magic)
        shell.events.register("pre_run_cell", self.begin)
        shell.events.register("post_run_cell", self.end)

    def close(self) -> None:
        self.shell.input_transformers_cleanup.remove(without_cell_magic)
        self.shell.events.unregister("pre_run_cell", self.begin)
        self.shell.events.unregister("post_run_cell", self.end)
        for magics in self.shell.magics_manager.magics.values():
            magics.pop("gpumem", None)

    def line_magic(self, line: str) -> None:
        """Shows the memory of this kernel.

        %gpumem                     What is held now, by cell and holder
        %gpumem mark [NAME]         Notes this moment
        %gpumem diff [NAME [NAME]]  What changed since a mark, or between two
        %gpumem report [FLAGS]      The verdict so far, with the flags of `gpumem report`
        """
        try:
            words = shlex.split(line)
        except ValueError as error:
            raise UsageError(f"{error}; {USAGE}") from None
        verb, rest = (words[0], words[1:]) if words else ("", [])
        try:
            if not words:
                show(ask("why", "--by-line"))
                verdict = ask("report").partition("\n")[0]
                if verdict.startswith(ALARMS):
                    show(f"\n{verdict}\n%gpumem report says more.\n")
            elif verb == "mark" and len(rest) <= 1:
                name = rest[0] if rest else "default"
                ask("mark", f"--name={name}")
                self.last_mark = name
                print(f"gpumem: marked; {' '.join(['%gpumem diff', *rest])} shows what changes")
            elif verb == "diff" and len(rest) <= 2:
                self.diff(rest)
            elif verb == "report" or verb.startswith("-"):
                # This brings the saved record up to date.
                ask("why", "--by-line")
                show(ask("report", *(rest if verb == "report" else words)))
            else:
                raise UsageError(USAGE)
        except command.Failure as failure:
            complain(failure)

    def diff(self, names: list[str]) -> None:
        if not names:
            require_preload()
            if self.last_mark is None:
                raise command.Failure("there is no mark yet; set one with %gpumem mark")
            names = [self.last_mark]
        marks = zip(["--since", "--until"], names)
        show(ask("diff", *(f"{flag}={name}" for flag, name in marks)))

    def cell_magic(self, line: str, cell: str) -> None:
        """Runs the cell, and then shows what it kept."""
        if line.strip():
            raise UsageError(f"{CELL_MAGIC} takes no arguments")
        # It comes here only from below another magic, or from run_cell_magic.
        self.shell.run_cell(f"{CELL_MAGIC}\n{cell}").raise_error()

    def begin(self, info: Any) -> None:
        if lines_of(info.raw_cell)[0].strip() == CELL_MAGIC:
            try:
                ask("mark", f"--name={CELL_MARK}")
                self.measured = info
            except command.Failure as failure:
                complain(failure)

    def end(self, result: Any) -> None:
        if result is not None and result.info is self.measured:
            self.measured = None
            try:
                self.diff([CELL_MARK])
            except command.Failure as failure:
                complain(failure)


def without_cell_magic(lines: list[str]) -> list[str]:
    """Lets a measured cell run as any other does, with its result, its errors and `await`."""
    if not lines or lines[0].strip() != CELL_MAGIC:
        return lines
    has_other_magic = len(lines) > 1 and lines[1].startswith("%%")
    return lines[1:] if has_other_magic else [f"# {lines[0]}", *lines[1:]]


def require_preload() -> None:
    if not command.loaded_library():
        raise command.Failure(
            "this kernel was started without libgpumem.so in LD_PRELOAD. "
            "To add one that has it, run"
            f"\n\n    !{shlex.quote(sys.executable)} -m gpumem install-kernel\n\n"
            "and then choose the kernel named gpumem."
        )


def ask(verb: str, *flags: str) -> str:
    """What the command prints about this kernel and its children."""
    require_preload()
    done = command.run(verb, str(os.getpid()), *flags)
    sys.stderr.write(done.stderr)
    return done.stdout


def show(text: str) -> None:
    print(text, end="", flush=True)


def complain(failure: command.Failure) -> None:
    """A notebook that is run without gpumem goes on to its next cell."""
    print(f"gpumem: {failure}", file=sys.stderr, flush=True)
