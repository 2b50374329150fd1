"""A search builds a new model for each trial, and TensorFlow keeps part of each.

The cure is to build one and reset its weights. Run with `--cured` to see it.
"""

import sys

import numpy as np
import tensorflow as tf


def build() -> tf.keras.Model:
    layers = [tf.keras.layers.Dense(64, "relu") for _ in range(4)]
    model = tf.keras.Sequential([tf.keras.Input((32,)), *layers, tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


def main(cured: bool) -> None:
    tf.get_logger().setLevel("ERROR")
    inputs, targets = np.ones((64, 32), "f4"), np.ones((64, 1), "f4")
    model = build()
    initial = model.get_weights()
    for trial in range(40):
        if cured:
            model.set_weights(initial)
        else:
            model = build()
        model.optimizer.learning_rate = 0.001 / (trial + 1)
        model.fit(inputs, targets, verbose=0)


if __name__ == "__main__":
    main("--cured" in sys.argv)
