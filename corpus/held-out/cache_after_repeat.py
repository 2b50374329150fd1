"""An augmented stream is cached after repeat, so the cache is never complete."""
# family: input-pipeline
# truth: growing
# advice: dataset-cache
# cured: yes

import sys

import keras
import numpy as np
import tensorflow as tf
from keras import layers

CURED = "--cured" in sys.argv

images = np.random.rand(64, 32, 32, 3).astype("float32")
dataset = tf.data.Dataset.from_tensor_slices((images, np.arange(64) % 4)).repeat()
dataset = dataset.map(lambda x, y: (tf.image.resize(x, (64, 64)), y))  # blame
if not CURED:
    dataset = dataset.cache()  # blame
dataset = dataset.batch(16)
model = keras.Sequential(
    [
        keras.Input((64, 64, 3)),
        layers.Conv2D(8, 3, strides=2, activation="relu"),
        layers.GlobalAveragePooling2D(),
        layers.Dense(4, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(dataset, steps_per_epoch=60, epochs=5, verbose=0)
