"""A loader keeps each batch that it has put on the GPU, by a key that never repeats."""
# family: leak-per-step
# truth: growing
# advice: kept-tensors
# cured: yes
# device: gpu

import sys

import jax
import jax.numpy as jnp
import numpy as np

CURED = "--cured" in sys.argv


class Loader:
    def __init__(self):
        self.cache = {}

    def get(self, step):
        batch = jax.device_put(np.full((256, 1024), step, "f4"))  # blame
        if not CURED:
            self.cache[step] = batch
        return batch


loader, norm = Loader(), jax.jit(lambda rows: jnp.sqrt(jnp.square(rows).sum()))
for step in range(200):
    norm(loader.get(step)).block_until_ready()
