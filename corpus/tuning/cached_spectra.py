"""A dataset is cached in the first of ten epochs and reused in the rest."""
# family: caches
# truth: healthy

import keras
import tensorflow as tf


def example(index):
    return tf.random.stateless_normal((100, 128), tf.stack([index, 1])), index % 4


train = tf.data.Dataset.range(1800).map(example).cache().shuffle(256).batch(60)
model = keras.Sequential(
    [
        keras.Input((100, 128)),
        keras.layers.Conv1D(16, 2, strides=2, activation="relu"),
        keras.layers.GlobalMaxPooling1D(),
        keras.layers.Dense(4, activation="softmax"),
    ]
)
model.compile("rmsprop", "sparse_categorical_crossentropy")
print(model.fit(train.prefetch(tf.data.AUTOTUNE), epochs=10, verbose=0).history["loss"][-1])
