"""Sequences are not padded, so a jitted function is compiled for each length."""
# family: recompiling
# truth: growing
# advice: retracing
# cured: yes

import sys

import jax
import jax.numpy as jnp
import numpy as np

CURED = "--cured" in sys.argv


@jax.jit
def attend(tokens):
    return (jax.nn.softmax(tokens @ tokens.T) @ jnp.tanh(tokens)).sum()


for length in range(8, 108):
    tokens = np.ones((128 if CURED else length, 16), "f4")
    attend(tokens).block_until_ready()  # blame
