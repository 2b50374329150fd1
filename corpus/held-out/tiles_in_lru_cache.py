"""A tile server keeps its most recent tiles in a small least-recently-used cache."""
# family: caches
# truth: healthy

import functools
import random

import tensorflow as tf


@functools.lru_cache(maxsize=80)
def tile(number):
    return tf.random.stateless_uniform((256, 256, 3), seed=[number, 0])


for _ in range(1200):
    brightness = tf.reduce_mean(tf.image.adjust_gamma(tile(random.randrange(600)), 0.8))
print(tile.cache_info(), float(brightness))
