"""cache() and a shuffle buffer fill in the first of eight epochs."""
# family: caches
# truth: healthy

import keras
import tensorflow as tf


def render(index):
    return tf.random.stateless_uniform((64, 64, 3), [index, 7]), index % 4


train = (
    tf.data.Dataset.range(3000)
    .map(render, num_parallel_calls=tf.data.AUTOTUNE)
    .cache()
    .shuffle(1000)
    .batch(32)
    .prefetch(tf.data.AUTOTUNE)
)
model = keras.Sequential(
    [
        keras.Input((64, 64, 3)),
        keras.layers.Conv2D(8, 3, strides=2, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dense(4, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(train, epochs=8, verbose=2)
