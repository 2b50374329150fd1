"""Small TensorFlow workloads. Each returns its work, and the amount that takes a few seconds."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np
import tensorflow as tf

# It takes an amount, and perhaps something to call before each step.
Work = Callable[[int, Callable[[], None] | None], None]


def fit() -> tuple[Work, int]:
    """A small Keras fit, which makes many heap calls for little arithmetic."""
    random, layers = np.random.default_rng(0), tf.keras.layers
    inputs, labels = random.random((6400, 256), "f4"), random.integers(0, 10, 6400)
    model = tf.keras.Sequential(
        [tf.keras.Input((256,)), layers.Dense(512, "relu"), layers.Dense(10)]
    )
    model.compile("adam", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))

    def train(epochs: int, tick: Callable[[], None] | None) -> None:
        caller = tf.keras.callbacks.LambdaCallback
        callbacks = [caller(on_train_batch_begin=lambda step, logs: tick())] if tick else []
        model.fit(inputs, labels, batch_size=64, epochs=epochs, verbose=0, callbacks=callbacks)

    return train, 15


def eager() -> tuple[Work, int]:
    """A training loop of small ops, each called from Python."""
    rows = tf.random.normal([64, 256])
    weights = [tf.Variable(tf.random.normal([256, 256], stddev=0.05)) for _ in range(4)]

    def train(steps: int, tick: Callable[[], None] | None) -> None:
        for _ in range(steps):
            if tick:
                tick()
            with tf.GradientTape() as tape:
                hidden = rows
                for weight in weights:
                    hidden = tf.nn.relu(hidden @ weight)
                loss = tf.reduce_mean(tf.square(hidden))
            for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
                weight.assign_sub(1e-3 * gradient)

    return train, 700


def pipeline() -> tuple[Work, int]:
    """Decoding, shuffling and batching on TensorFlow's own threads."""
    picture = tf.io.encode_png(tf.cast(tf.random.uniform([96, 96, 3], maxval=255), tf.uint8))

    def load(encoded: tf.Tensor) -> tf.Tensor:
        image = tf.image.resize(tf.io.decode_png(encoded, 3), [64, 64])
        return tf.image.random_flip_left_right(image) / 255

    data = tf.data.Dataset.from_tensors(picture).repeat().map(load, tf.data.AUTOTUNE)
    batches = iter(data.shuffle(512).batch(32).prefetch(2))

    def read(count: int, tick: Callable[[], None] | None) -> None:
        for _ in range(count):
            if tick:
                tick()
            len(next(batches))

    return read, 500


def profiler() -> AbstractContextManager[None]:
    """TensorFlow's own, which writes its trace as it stops."""
    profile: AbstractContextManager[None] = tf.profiler.experimental.Profile("profile")
    return profile
