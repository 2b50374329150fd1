"""Healthy: 400 MiB of data is read in pieces, trained on through a generator, and then freed."""

import numpy as np
import tensorflow as tf


def main():
    pieces = [np.ones((512, 1024), "f4") for _ in range(200)]
    signature = tf.TensorSpec([512, 1024])
    data = tf.data.Dataset.from_generator(lambda: iter(pieces), output_signature=signature)
    for batch in data.repeat(6).map(tf.square).prefetch(2):
        tf.reduce_sum(batch)


main()
