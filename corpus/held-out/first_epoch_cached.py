"""Resized images are cached in the first epoch and reused by eleven more."""
# family: caches
# truth: healthy
# fills: yes

import keras
import tensorflow as tf
from keras import layers


def load(index):
    return tf.random.stateless_uniform((80, 80, 3), seed=[index, 3]), index % 3


dataset = tf.data.Dataset.range(1000).map(load).cache().shuffle(200).batch(40).prefetch(1)
model = keras.Sequential(
    [
        keras.Input((80, 80, 3)),
        layers.Conv2D(8, 4, strides=4, activation="relu"),
        layers.Flatten(),
        layers.Dense(3, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(dataset, epochs=12, verbose=0)
