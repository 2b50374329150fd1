"""JAX jobs. The first argument names one."""

import sys

import jax
import jax.numpy as jnp


@jax.jit
def predict(rows):
    return jnp.tanh(rows @ rows)


@jax.jit
def advance(rows):
    return jnp.cos(rows @ rows)


def kept():
    """Two functions make arrays of one size, and nothing waits for either."""
    rows, outputs = jnp.ones((512, 512)), []
    biases = [jnp.zeros(8)] * 5
    for _ in range(150):
        biases = jax.tree.map(lambda bias: bias * 0.5, biases)
        outputs.append(predict(rows))
        rows = advance(rows)
    jax.block_until_ready(outputs)


def steady():
    rows = jnp.ones((8192, 8192))
    for _ in range(30):
        rows = advance(rows).block_until_ready()
    print(jax.devices()[0].memory_stats()["peak_bytes_in_use"])


def too_large():
    jnp.ones((29000, 29000)).block_until_ready()


globals()[sys.argv[1]]()
