"""Sequences are padded to one of five lengths, so compiling soon ends."""
# family: bounded
# truth: healthy

import jax
import jax.numpy as jnp
import numpy as np


@jax.jit
def attend(tokens):
    return (jax.nn.softmax(tokens @ tokens.T) @ jnp.tanh(tokens)).sum()


for length in np.random.default_rng(0).integers(20, 500, 2500):
    attend(np.ones((1 << int(length).bit_length(), 64), "f4")).block_until_ready()
