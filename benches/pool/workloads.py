"""Training steps to record traces from, on the simulator. Usage: workloads.py NAME."""

import ctypes
import random
import sys
from collections.abc import Callable

mark_step = ctypes.CDLL(None).mark_step
mark_step()

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402

Batch = Callable[[], tf.Tensor]


def steady() -> tuple[keras.Model, Batch, int]:
    widths = [2048, 4096, 1024, 3072, 2048, 512, 4096, 1000]
    layers = [keras.layers.Dense(width, activation="relu") for width in widths]
    return keras.Sequential([keras.Input([1024]), *layers]), lambda: tf.zeros([16384, 1024]), 12


def convolutional() -> tuple[keras.Model, Batch, int]:
    hidden = images = keras.Input([160, 160, 3])
    for filters in (48, 96, 192, 384):
        skip = hidden = keras.layers.Conv2D(filters, 3, strides=2, padding="same")(hidden)
        for _ in range(2):
            hidden = keras.layers.Conv2D(filters, 3, padding="same", activation="relu")(hidden)
        hidden = keras.layers.Add()([hidden, skip])
    output = keras.layers.Dense(100)(keras.layers.Flatten()(hidden))
    return keras.Model(images, output), lambda: tf.zeros([192, 160, 160, 3]), 12


def variable_length() -> tuple[keras.Model, Batch, int]:
    hidden = tokens = keras.Input([None, 512])

    def dense(width: int, activation: str | None = None) -> keras.layers.Layer:
        # Dense computes its shapes with kernels, which on the simulator do nothing.
        return keras.layers.EinsumDense("abc,cd->abd", [None, width], activation, "d")

    for _ in range(4):
        hidden = hidden + keras.layers.MultiHeadAttention(8, 64)(hidden, hidden)
        hidden = hidden + dense(512)(dense(2048, "relu")(hidden))
    lengths = random.Random(1)
    return keras.Model(tokens, hidden), lambda: tf.zeros([24, lengths.randint(32, 512), 512]), 80


def main() -> None:
    model, batch, steps = globals()[sys.argv[1]]()
    optimizer = keras.optimizers.Adam()

    @tf.function(reduce_retracing=True)
    def step(inputs: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(inputs)))
        weights = model.trainable_weights
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    for _ in range(steps):
        mark_step()
        step(batch())


main()
