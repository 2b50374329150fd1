"""An IPython extension. After `%load_ext gpumem`, `%gpumem` shows what the kernel holds."""

from __future__ import annotations

from typing import Any, Callable

# IPython loads an extension once, and unloads it before it loads it again.
_undo: list[Callable[[], None]] = []


def load_ipython_extension(shell: Any) -> None:
    # `python -m gpumem` must be able to say that IPython is missing.
    from .cells import CellList
    from .command import loaded_library
    from .magics import Magics

    magics = Magics(shell)
    _undo.append(magics.close)
    if loaded_library():
        _undo.append(CellList(shell).close)


def unload_ipython_extension(shell: Any) -> None:
    while _undo:
        _undo.pop()()
