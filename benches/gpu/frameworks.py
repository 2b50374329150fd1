"""Prints the results of some work on the GPU, which must be the same with the pool off and on.

Usage: frameworks.py torch|jax|tensorflow. It exits with 3 if that framework has no GPU here.
"""

import importlib
import random
import sys
from collections.abc import Callable
from typing import Any

NO_GPU = 3
Library = Any


def exercise(full: Callable[[int, int], Any], total: Callable[[Any], float]) -> None:
    """Keeps arrays of changing sizes alive while others come and go. The sums are exact."""
    rng = random.Random(1)
    live: list[Any] = []
    for step in range(200):
        live.append(full(rng.randrange(1, 65) * 2**16, step % 3) + 1)
        if len(live) > 12:
            print(total(live.pop(rng.randrange(len(live)))))


def torch(library: Library) -> None:
    if not library.cuda.is_available():
        sys.exit(NO_GPU)
    exercise(lambda n, x: library.full([n], x, device="cuda"), lambda a: a.sum().item())


def jax(library: Library) -> None:
    if library.default_backend() != "gpu":
        sys.exit(NO_GPU)
    numpy = importlib.import_module("jax.numpy")
    exercise(lambda n, x: numpy.full([n], x), lambda a: float(a.sum()))


def tensorflow(library: Library) -> None:
    if not library.config.list_physical_devices("GPU"):
        sys.exit(NO_GPU)
    exercise(lambda n, x: library.fill([n], float(x)), lambda a: float(library.reduce_sum(a)))


try:
    framework = importlib.import_module(sys.argv[1])
except ImportError:
    sys.exit(NO_GPU)
globals()[sys.argv[1]](framework)
