"""A simulation without jit keeps every state, among several ops of one size."""
# family: leak-per-step
# truth: growing
# advice: kept-tensors
# cured: yes

import sys

import jax
import jax.numpy as jnp

CURED = "--cured" in sys.argv


field, frames = jnp.ones((500, 500)), []
for _ in range(250):
    blurred = jnp.roll(field, 1, 0) + jnp.roll(field, -1, 1)
    field = jnp.sin(blurred)  # blame
    energy = jnp.square(field).sum()
    frames.append(energy if CURED else field)
jax.block_until_ready(frames)
