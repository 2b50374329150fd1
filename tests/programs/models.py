"""Trains one of several models for a few steps, and prints the bytes of the weights and optimizer.

The arguments are the model, the batch, and any of these words: xla, loop (a training loop of its
own), eager (that loop, with no tf.function), mirrored, mixed, sgd, recompute and endless. Most
models have one layer, called heavy, that takes most of a step's memory.
"""

import sys

import numpy as np
import tensorflow as tf

keras = tf.keras
layers, words = keras.layers, sys.argv[3:]


def dense():
    rows = keras.Input((128, 32))
    hidden = layers.Dense(96, activation="relu", name="narrow")(rows)
    hidden = layers.Dense(6000, activation="relu", name="heavy")(hidden)
    hidden = layers.Dense(48, name="project")(hidden)
    return keras.Model(rows, layers.Dense(1)(layers.GlobalAveragePooling1D()(hidden)))


def attention():
    tokens = keras.Input((384,), dtype="int32")
    hidden = layers.Embedding(20_000, 64)(tokens)
    hidden = layers.MultiHeadAttention(8, 16, name="heavy")(hidden, hidden)
    hidden = layers.Dense(80, activation="gelu")(layers.LayerNormalization()(hidden))
    return keras.Model(tokens, layers.Dense(1)(layers.GlobalAveragePooling1D()(hidden)))


def convolutional():
    images = keras.Input((96, 96, 3))
    hidden = layers.Conv2D(16, 3, padding="same", activation="relu")(images)
    hidden = layers.Conv2D(320, 3, padding="same", activation="relu", name="heavy")(hidden)
    hidden = layers.Conv2D(24, 3, strides=2)(hidden)
    return keras.Model(images, layers.Dense(1)(layers.GlobalAveragePooling2D()(hidden)))


def nested():
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    block = keras.Sequential([keras.Input((200, 40))], name="block")
    block.add(layers.Dense(5000, activation="relu", name="heavy"))
    block.add(layers.Dense(30))
    rows = keras.Input((200, 40))
    hidden = layers.Dense(2000, activation="relu")(layers.Flatten()(block(rows)))
    return keras.Model(rows, layers.Dense(1)(hidden))


def embedding():
    tokens = keras.Input((900,), dtype="int32")
    hidden = layers.Embedding(40_000, 600, name="heavy")(tokens)
    hidden = layers.Dense(20, activation="tanh")(hidden)
    return keras.Model(tokens, layers.Dense(1)(layers.Flatten()(hidden)))


class Block(keras.Model):
    def __init__(self):
        super().__init__(name="block")
        self.widen = layers.Conv1D(1500, 5, activation="swish", name="heavy")
        self.narrow, self.norm = layers.Conv1D(40, 3), layers.BatchNormalization()

    def call(self, rows):
        hidden = self.widen(rows)
        return self.norm(self.narrow(hidden))


def subclassed():
    rows = keras.Input((333, 12))
    return keras.Model(rows, layers.Dense(1)(layers.GlobalMaxPooling1D()(Block()(rows))))


class Whole(keras.Model):
    def __init__(self):
        super().__init__()
        self.widen, self.narrow = layers.Dense(5000, "relu", name="heavy"), layers.Dense(1)

    def call(self, rows):
        wide = self.widen(rows)
        return tf.reduce_mean(self.narrow(wide), 1)


def whole():
    model = Whole()
    model(tf.ones((1, 100, 20)))
    return model


def weightless():
    rows = keras.Input((100, 48))
    hidden = layers.UpSampling1D(200, name="heavy")(layers.Dense(48)(rows))
    hidden = layers.Dense(2, activation="tanh")(hidden)
    return keras.Model(rows, layers.Dense(1)(layers.GlobalAveragePooling1D()(hidden)))


class Scores(layers.Layer):
    def call(self, rows):
        def attend(rows):
            return tf.nn.softmax(rows @ tf.transpose(rows, [0, 2, 1])) @ rows

        is_recomputed = "recompute" in words and self.name == "early"
        return tf.recompute_grad(attend)(rows) if is_recomputed else attend(rows)


def deep():
    rows = keras.Input((700, 8))
    hidden = layers.Dense(8)(Scores(name="early")(layers.Dense(8)(rows)))
    hidden = Scores(name="heavy")(layers.Dense(8)(Scores()(hidden)))
    return keras.Model(rows, layers.Dense(1)(layers.GlobalAveragePooling1D()(hidden)))


def recurrent():
    rows = keras.Input((60, 10))
    return keras.Model(rows, layers.Dense(1)(layers.SimpleRNN(900, name="heavy")(rows)))


def size(variables):
    return sum(int(np.prod(own.shape)) * tf.as_dtype(own.dtype).size for own in variables)


def step(inputs, targets):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(tf.cast(model(inputs), tf.float32) - targets))
    variables = model.trainable_variables
    model.optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))


if "mixed" in words:
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
strategy = tf.distribute.get_strategy()
if "mirrored" in words:
    strategy = tf.distribute.MirroredStrategy(cross_device_ops=tf.distribute.ReductionToOneDevice())
with strategy.scope():
    model, batch = globals()[sys.argv[1]](), int(sys.argv[2])
    model.compile("sgd" if "sgd" in words else "adam", "mse", jit_compile="xla" in words)
    model.optimizer.build(model.trainable_variables)
states = model.optimizer.variables
print(size(model.weights), size(states() if callable(states) else states), flush=True)
with tf.device("CPU"):
    rows = keras.Input((100, 20)) if isinstance(model, Whole) else model.input
    example = tf.ones(rows.shape[1:], rows.dtype), tf.ones(1)
    batch //= strategy.num_replicas_in_sync
    data = tf.data.Dataset.from_tensors(example).repeat(-1 if "endless" in words else 4 * batch)
    data = data.batch(batch, drop_remainder=True)
if {"loop", "eager", "mirrored"} & {*words}:
    train = step if "eager" in words else tf.function(step, jit_compile="xla" in words)
    if "mirrored" in words:
        train = tf.function(lambda *both: strategy.run(step, both))
    for inputs, targets in data:
        train(inputs, targets)
else:
    model.fit(data, verbose=0)
