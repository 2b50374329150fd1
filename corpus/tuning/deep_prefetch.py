"""A prefetch depth meant as a number of examples lets batches pile up before a slow consumer."""
# family: input-pipeline
# truth: growing
# advice: prefetch-buffer

import time

import tensorflow as tf

NUM_EXAMPLES = 50_000


def read_volume(index):
    time.sleep(0.002)
    return index


def volume(index):
    index = tf.numpy_function(read_volume, [index], tf.int64)
    return tf.random.stateless_uniform((24, 32, 32), tf.stack([index, index]))


def publish(summary):
    time.sleep(0.06)
    return float(summary)


scans = (
    tf.data.Dataset.range(NUM_EXAMPLES)
    .map(volume)
    .batch(4)  # blame
    .prefetch(NUM_EXAMPLES)  # blame
)
densities = [publish(tf.reduce_mean(batch)) for batch in scans.take(70)]
print(len(densities), "batches published")
