"""A large shuffle buffer fills and drains in each of five passes over a generator."""
# family: caches
# truth: healthy

import numpy as np
import tensorflow as tf


def windows():
    rng = np.random.default_rng(0)
    for _ in range(2400):
        yield rng.random((256, 96), dtype=np.float32)


def main():
    spec = tf.TensorSpec((256, 96), tf.float32)
    dataset = tf.data.Dataset.from_generator(windows, output_signature=spec).shuffle(1200).batch(24)
    centre = tf.Variable(tf.zeros(96))
    for epoch in range(5):
        for batch in dataset:
            centre.assign_add(0.05 * (tf.reduce_mean(batch, (0, 1)) - centre))
        print(epoch, float(centre[0]))


if __name__ == "__main__":
    main()
