"""Fits one of several models under XLA. The arguments are the model and the batch. Each model has
one layer that takes most of a step's memory. It prints the bytes of the weights and optimizer."""

import sys

import keras
import numpy as np
from keras import layers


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
        super().__init__(name="heavy")
        self.widen = layers.Conv1D(1500, 5, activation="swish")
        self.narrow, self.norm = layers.Conv1D(40, 3), layers.BatchNormalization()

    def call(self, rows):
        hidden = self.widen(rows)
        return self.norm(self.narrow(hidden))


def subclassed():
    rows = keras.Input((333, 12))
    return keras.Model(rows, layers.Dense(1)(layers.GlobalMaxPooling1D()(Block()(rows))))


def size(variables):
    return sum(int(np.prod(own.shape)) * np.dtype(own.dtype).itemsize for own in variables)


model, batch = globals()[sys.argv[1]](), int(sys.argv[2])
model.compile(optimizer="adam", loss="mse", jit_compile=True)
model.optimizer.build(model.trainable_variables)
print(size(model.weights), size(model.optimizer.variables), flush=True)
inputs = np.ones((batch, *model.input.shape[1:]), model.input.dtype)
model.fit(inputs, np.ones((batch, 1), "float32"), batch_size=batch, epochs=2, verbose=0)
