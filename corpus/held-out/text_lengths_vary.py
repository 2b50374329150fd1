"""A text classifier trains on batches padded to different lengths."""
# family: training
# truth: healthy

import random

import keras
import numpy as np
import tensorflow as tf
from keras import layers


def sentences():
    for _ in range(800):
        yield np.random.randint(1, 8000, random.randint(10, 300)), random.randint(0, 1)


signature = (tf.TensorSpec((None,), tf.int64), tf.TensorSpec((), tf.int32))
dataset = tf.data.Dataset.from_generator(sentences, output_signature=signature).padded_batch(32)
model = keras.Sequential(
    [
        layers.Embedding(8000, 32),
        layers.Conv1D(32, 3, activation="relu"),
        layers.GlobalMaxPooling1D(),
        layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile("rmsprop", "binary_crossentropy")
model.fit(dataset.repeat().prefetch(2), steps_per_epoch=25, epochs=6, verbose=0)
