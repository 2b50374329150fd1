"""One wide layer makes most of a training step's peak. The argument is the batch.

It needs a GPU. The cure is a smaller batch.
"""

import sys

import keras
import tensorflow as tf
from keras import layers


def build() -> keras.Model:
    tokens = keras.Input((128, 32))
    hidden = layers.Dense(6144, activation="relu", name="wide")(tokens)
    hidden = layers.Dense(48, name="narrow")(hidden)
    return keras.Model(tokens, layers.Dense(1)(layers.GlobalAveragePooling1D()(hidden)))


def main(batch: int) -> None:
    model = build()
    model.compile("adam", "mse")
    with tf.device("CPU"):
        examples = tf.data.Dataset.from_tensors((tf.ones([128, 32]), tf.ones([1])))
    batches = examples.repeat(20 * batch).batch(batch, drop_remainder=True)
    model.fit(batches, shuffle=False, verbose=0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
