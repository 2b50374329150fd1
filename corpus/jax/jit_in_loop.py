"""A closure is jitted anew for each trial, and each is kept with its result."""
# family: recompiling
# truth: growing
# advice: retracing
# cured: yes

import sys

import jax
import jax.numpy as jnp

CURED = "--cured" in sys.argv


def objective(rate):
    return jax.jit(lambda rows: jnp.tanh(rate * rows @ rows).sum())


rows, trials, shared = jnp.ones((32, 32)), [], objective(1.0)
for trial in range(120):
    function = shared if CURED else objective(1 / (trial + 1))
    trials.append((function, function(rows).item()))  # blame
