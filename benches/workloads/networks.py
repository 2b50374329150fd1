"""Trains a network for four steps. Usage: networks.py NETWORK BATCH fit|xla|eager|mirrored|compile

The last prints the seconds that XLA takes to compile a step.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf

keras = tf.keras
layers = keras.layers


def vgg() -> Any:
    return keras.applications.VGG16(weights=None, input_shape=(64, 64, 3), classes=10)


def resnet() -> Any:
    return keras.applications.ResNet50(weights=None, input_shape=(96, 96, 3), classes=10)


def unet() -> Any:
    hidden = images = keras.Input((128, 128, 3))
    skips = []
    for filters in (24, 48, 96):
        skips.append(layers.Conv2D(filters, 3, padding="same", activation="relu")(hidden))
        hidden = layers.MaxPooling2D()(skips[-1])
    for skip in reversed(skips):
        hidden = layers.Concatenate()([layers.UpSampling2D()(hidden), skip])
        hidden = layers.Conv2D(skip.shape[-1], 3, padding="same", activation="relu")(hidden)
    return keras.Model(images, layers.Conv2D(1, 1)(hidden))


def transformer() -> Any:
    tokens = keras.Input((200,), dtype="int32")
    hidden = layers.Embedding(8000, 192)(tokens)
    for _ in range(3):
        hidden = hidden + layers.MultiHeadAttention(6, 32, dropout=0.1)(hidden, hidden)
        hidden = hidden + layers.Dense(192)(layers.Dense(768, activation="gelu")(hidden))
    return keras.Model(tokens, layers.Dense(10)(layers.GlobalAveragePooling1D()(hidden)))


def recommender() -> Any:
    items = keras.Input((50,), dtype="int32")
    hidden = layers.Flatten()(layers.Embedding(300_000, 96)(items))
    for width in (1024, 512, 256):
        hidden = layers.Dropout(0.2)(layers.Dense(width, activation="relu")(hidden))
    return keras.Model(items, layers.Dense(1)(hidden))


def autoencoder() -> Any:
    hidden = rows = keras.Input((3000,))
    for width in (4096, 2048, 512, 2048, 4096):
        hidden = layers.Dense(width, activation="relu")(hidden)
    return keras.Model(rows, layers.Dense(3000)(hidden))


def main(network: Callable[[], Any], batch: int, mode: str) -> None:
    strategy = tf.distribute.get_strategy()
    if mode == "mirrored":
        reduction = tf.distribute.ReductionToOneDevice()
        strategy = tf.distribute.MirroredStrategy(cross_device_ops=reduction)
    with strategy.scope():
        model = network()
        model.compile("adam", "mse", jit_compile=mode == "xla")
    with tf.device("CPU"):
        example = tf.ones(model.input.shape[1:], model.input.dtype), tf.ones(model.output.shape[1:])
        each = batch // strategy.num_replicas_in_sync
        data = tf.data.Dataset.from_tensors(example).repeat(4 * each).batch(each, True)

    def step(inputs: tf.Tensor, targets: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(inputs, training=True) - targets))
        variables = model.trainable_variables
        gradients = tape.gradient(loss, variables)
        model.optimizer.apply_gradients(zip(gradients, variables, strict=True))

    if mode in ("fit", "xla"):
        model.fit(data, verbose=0, shuffle=False)
        return
    if mode == "compile":
        compiled = tf.function(step, jit_compile=True).get_concrete_function(*data.element_spec)
        first, began = next(iter(data)), time.perf_counter()
        compiled(*first)
        print("took", time.perf_counter() - began)
        return
    train = step if mode == "eager" else tf.function(lambda *both: strategy.run(step, both))
    for inputs, targets in data:
        train(inputs, targets)


main(globals()[sys.argv[1]], int(sys.argv[2]), sys.argv[3])
