"""The outputs of a function that XLA compiles are kept."""

import tensorflow as tf


@tf.function(jit_compile=True)
def scale(rows):
    return rows * 2 + 1


rows = tf.ones([1024, 512])
kept = [scale(rows) for _ in range(60)]
