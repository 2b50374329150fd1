"""A plain training loop that runs ahead of its results, and keeps each loss."""
# family: training
# truth: healthy

import jax
import jax.numpy as jnp


def predict(weights, rows):
    return jnp.tanh(rows @ weights[0]) @ weights[1]


@jax.jit
def train(weights, rows):
    loss, gradients = jax.value_and_grad(lambda own: jnp.mean(predict(own, rows) ** 2))(weights)
    return [own - 0.01 * change for own, change in zip(weights, gradients, strict=True)], loss


weights = [jnp.full((256, 512), 0.01), jnp.full((512, 64), 0.01)]
rows, losses = jnp.ones((512, 256)), []
for _ in range(900):
    weights, loss = train(weights, rows)
    losses.append(loss)
print(float(losses[-1]))
