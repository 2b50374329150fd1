"""Every version of the weights stays on the GPU, for an average at the end."""
# family: leak-per-step
# truth: growing
# advice: kept-tensors
# cured: yes
# device: gpu

import sys

import jax
import jax.numpy as jnp

CURED = "--cured" in sys.argv


def predict(weights, rows):
    return jnp.tanh(rows @ weights[0]) @ weights[1]


@jax.jit
def train(weights, rows):
    loss, gradients = jax.value_and_grad(lambda own: jnp.mean(predict(own, rows) ** 2))(weights)
    return [own - 0.01 * change for own, change in zip(weights, gradients, strict=True)], loss


weights = [jnp.full((512, 1024), 0.01), jnp.full((1024, 64), 0.01)]
rows, history = jnp.ones((128, 512)), []
for _ in range(200):
    weights, loss = train(weights, rows)  # blame
    history.append(loss if CURED else weights)
jax.block_until_ready(history)
