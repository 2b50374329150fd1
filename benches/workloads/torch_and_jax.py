"""Trains with PyTorch or JAX, and prints the seconds of a step.

Usage: torch_and_jax.py torch-cpu|torch-cuda|jax. With HISTORY set, PyTorch records its own.
"""

import importlib
import os
import statistics
import sys
import time
from collections.abc import Callable

STEPS = 400
BATCH, WIDTH, LAYERS = 256, 512, 4


def torch_step(device: str) -> Callable[[], object]:
    torch = importlib.import_module("torch")
    nn = torch.nn
    if "HISTORY" in os.environ:
        torch.cuda.memory._record_memory_history(max_entries=100_000)
    blocks = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU()) for _ in range(LAYERS))
    model, rows = nn.Sequential(*blocks).to(device), torch.randn(BATCH, WIDTH).to(device)
    optimizer = torch.optim.Adam(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        model(rows).square().mean().backward()
        optimizer.step()

    return step


def jax_step() -> Callable[[], object]:
    jax = importlib.import_module("jax")
    numpy = jax.numpy
    weights, rows = [numpy.eye(WIDTH)] * LAYERS, numpy.ones((BATCH, WIDTH))

    def loss(weights: list[object]) -> object:
        hidden = rows
        for weight in weights:
            hidden = numpy.tanh(hidden @ weight)
        return hidden.mean()

    gradient = jax.jit(jax.grad(loss))
    return lambda: jax.block_until_ready(gradient(weights))


step = jax_step() if sys.argv[1] == "jax" else torch_step(sys.argv[1].removeprefix("torch-"))
times = []
for _ in range(STEPS):
    began = time.perf_counter()
    step()
    times.append(time.perf_counter() - began)
print("took", statistics.median(times[STEPS // 4 :]))
