"""A solver keeps its last forty states, for extrapolation."""
# family: bounded
# truth: healthy
# fills: yes

import collections

import jax
import jax.numpy as jnp

advance = jax.jit(lambda state, oldest: jnp.cos(state) + 0.1 * oldest)
states = collections.deque([jnp.zeros((600, 600))], maxlen=40)
for _ in range(900):
    states.append(advance(states[-1], states[0]).block_until_ready())
