"""A bounded LRU cache of decoded tiles fills early and then keeps evicting."""
# family: caches
# truth: healthy

import functools

import numpy as np
import tensorflow as tf


@functools.lru_cache(maxsize=128)
def tile(key):
    return np.random.default_rng(key).random((256, 256, 3), dtype=np.float32)


@tf.function
def sharpness(image):
    return tf.image.total_variation(image)


total = 0.0
for key in np.random.default_rng(0).integers(0, 1000, 3000):
    total += float(sharpness(tile(int(key))))
print(total, tile.cache_info())
