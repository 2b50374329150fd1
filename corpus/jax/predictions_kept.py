"""Each step's predictions are kept, beside a training step that makes as much."""
# family: leak-per-step
# truth: growing
# advice: kept-tensors
# cured: yes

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


weights = [jnp.full((64, 128), 0.01), jnp.full((128, 512), 0.01)]
evaluate, rows, kept = jax.jit(predict), jnp.ones((512, 64)), []
for _ in range(220):
    scores = evaluate(weights, rows)  # blame
    weights, loss = train(weights, rows)
    kept.append(float(scores.mean()) if CURED else scores)
jax.block_until_ready(kept)
