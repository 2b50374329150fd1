"""Chains of a sampler run under scan, and each round's draws are summarised."""
# family: training
# truth: healthy

import jax
import jax.numpy as jnp


@jax.jit
def draw(key):
    def step(position, own):
        moved = 0.9 * position + jax.random.normal(own, position.shape)
        return moved, moved

    return jax.lax.scan(step, jnp.zeros(4096), jax.random.split(key, 200))[1]


means = [float(draw(key).mean()) for key in jax.random.split(jax.random.key(0), 150)]
print(len(means))
