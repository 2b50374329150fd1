"""Each round wraps a new closure over that round's table in tf.py_function."""
# family: framework-leak
# truth: growing
# advice: py-function

import numpy as np
import tensorflow as tf


def sample_rows(seed, indices):
    table = np.random.default_rng(seed).random((2000, 256), dtype=np.float32)  # blame

    def lookup(rows):
        return table[rows.numpy()]

    return tf.py_function(lookup, [indices], tf.float32)  # blame


total = 0.0
for round_number in range(120):
    picks = tf.random.uniform((200,), maxval=2000, dtype=tf.int32)
    rows = sample_rows(round_number, picks)
    total += float(tf.reduce_sum(tf.linalg.svd(rows, compute_uv=False)))
print(total)
