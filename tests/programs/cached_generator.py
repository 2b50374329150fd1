"""A generator's elements are copied into tensors, which a cache keeps."""

import numpy as np
import tensorflow as tf


def rows():
    for number in range(400):
        yield np.full((256, 512), number, "f8")


data = tf.data.Dataset.from_generator(rows, output_signature=tf.TensorSpec([256, 512]))
data = data.cache()
for batch in data.batch(4).prefetch(2):
    tf.reduce_sum(batch)
