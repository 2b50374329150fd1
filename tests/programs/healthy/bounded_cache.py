"""Healthy: a cache that fills to 150 MiB, and then replaces its entries."""

import functools
import random

import numpy as np
import tensorflow as tf


@functools.lru_cache(maxsize=400)
def tile(key):
    return np.full((384, 256), key, "f4")


keys = random.Random(1)
for _ in range(4000):
    tf.reduce_max(tile(keys.randrange(900)))
