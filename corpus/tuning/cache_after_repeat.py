"""cache() comes after repeat() and augmentation, so it never stops filling."""
# family: input-pipeline
# truth: growing
# advice: dataset-cache
# cured: yes

import sys

import keras
import tensorflow as tf


def augment(image, label):
    return tf.image.random_brightness(tf.image.resize(image, (64, 64)), 0.2), label


images = tf.random.uniform((256, 32, 32, 3))
labels = tf.random.uniform((256,), maxval=5, dtype=tf.int32)
dataset = tf.data.Dataset.from_tensor_slices((images, labels)).repeat()
dataset = dataset.map(augment)
if "--cured" not in sys.argv:
    dataset = dataset.cache()  # blame
dataset = dataset.batch(16).prefetch(2)

model = keras.Sequential(
    [
        keras.Input((64, 64, 3)),
        keras.layers.Conv2D(8, 3, activation="relu"),
        keras.layers.GlobalMaxPooling2D(),
        keras.layers.Dense(5, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(dataset, epochs=4, steps_per_epoch=70, verbose=2)
