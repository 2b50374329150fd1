"""Each round builds and drops a dataset with map() over a freshly drawn table."""
# family: loading
# truth: healthy

import numpy as np
import tensorflow as tf


def make_dataset(seed):
    table = np.random.default_rng(seed).random((500, 256), dtype=np.float32)
    indices = tf.data.Dataset.range(500).batch(100)
    return indices.map(lambda i: tf.gather(table, i))


for round_number in range(300):
    total = 0.0
    for rows in make_dataset(round_number):
        total += float(tf.reduce_sum(rows))
print(total)
