"""The overhead workload: a small Keras fit, which makes many heap calls for little arithmetic."""

import time

started = time.perf_counter()
import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402

import_seconds = time.perf_counter() - started

random = np.random.default_rng(0)
inputs, labels = random.random((6400, 256), "f4"), random.integers(0, 10, 6400)
layers = [tf.keras.Input((256,)), tf.keras.layers.Dense(512, "relu"), tf.keras.layers.Dense(10)]
model = tf.keras.Sequential(layers)
model.compile("adam", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(inputs, labels, batch_size=64, verbose=0)

started = time.perf_counter()
model.fit(inputs, labels, batch_size=64, epochs=15, verbose=0)
print(import_seconds, time.perf_counter() - started)
