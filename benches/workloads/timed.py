"""The TensorFlow workloads. Usage: timed.py fit|eager|pipeline [turns].

It prints the seconds that the import and the work took, and the anonymous KiB resident at the end.
With `turns`, it does a little of the work for each line of input, and prints the seconds of each.
"""

import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

started = time.perf_counter()
import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402

import_seconds = time.perf_counter() - started

Work = Callable[[int], object]


def fit() -> tuple[Work, int]:
    """A small Keras fit, which makes many heap calls for little arithmetic."""
    random, layers = np.random.default_rng(0), tf.keras.layers
    inputs, labels = random.random((6400, 256), "f4"), random.integers(0, 10, 6400)
    model = tf.keras.Sequential(
        [tf.keras.Input((256,)), layers.Dense(512, "relu"), layers.Dense(10)]
    )
    model.compile("adam", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return lambda epochs: model.fit(inputs, labels, batch_size=64, epochs=epochs, verbose=0), 15


def eager() -> tuple[Work, int]:
    """A training loop of small ops, each called from Python."""
    rows = tf.random.normal([64, 256])
    weights = [tf.Variable(tf.random.normal([256, 256], stddev=0.05)) for _ in range(4)]

    def train(steps: int) -> None:
        for _ in range(steps):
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
    return lambda count: sum(len(next(batches)) for _ in range(count)), 500


def seconds(amount: int) -> float:
    started = time.perf_counter()
    work(amount)
    return time.perf_counter() - started


work, amount = globals()[sys.argv[1]]()
work(amount // 15)
if "turns" in sys.argv:
    for _ in sys.stdin:
        print(seconds(amount // 15), flush=True)
    sys.exit()
work_seconds = seconds(amount)
resident = re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]
print("took", import_seconds, work_seconds, resident)
