"""An optimizer's state is donated to each step, and the best weights are copied."""
# family: training
# truth: healthy
# device: gpu

import jax
import jax.numpy as jnp


def update(state, rows):
    weights, momentum = state
    momentum = 0.9 * momentum + jax.grad(lambda own: jnp.tanh(rows @ own).sum())(weights)
    return weights - 0.01 * momentum, momentum


step = jax.jit(update, donate_argnums=0)
state, rows = (jnp.ones((2048, 2048)), jnp.zeros((2048, 2048))), jnp.ones((64, 2048))
for number in range(800):
    state = jax.block_until_ready(step(state, rows))
    if number % 50 == 0:
        best = state[0].copy()
