"""A plain training loop, in the three quarters of the GPU that JAX preallocates."""
# family: training
# truth: healthy
# device: gpu

import jax
import jax.numpy as jnp


def predict(weights, rows):
    return jnp.tanh(rows @ weights[0]) @ weights[1]


@jax.jit
def train(weights, rows):
    loss, gradients = jax.value_and_grad(lambda own: jnp.mean(predict(own, rows) ** 2))(weights)
    return [own - 0.01 * change for own, change in zip(weights, gradients, strict=True)], loss


weights = [jnp.full((1024, 4096), 0.01), jnp.full((4096, 256), 0.01)]
key = jax.random.key(0)
for _ in range(600):
    key, own = jax.random.split(key)
    weights, loss = train(weights, jax.random.normal(own, (512, 1024)))
    float(loss)
