"""A pipeline caches its images after they are decoded and enlarged to floats."""
# family: input-pipeline
# truth: growing
# advice: dataset-cache
# cured: yes

import sys

import keras
import tensorflow as tf

pngs = [
    tf.io.encode_png(tf.cast(tf.random.uniform((24, 24, 3), 0, 255), tf.uint8)) for _ in range(20)
]


def load(png):
    image = tf.image.resize(tf.io.decode_png(png, channels=3), (112, 112)) / 255  # blame
    return image, tf.reduce_mean(image)


def input_fn(count):
    ds = tf.data.Dataset.from_tensor_slices(tf.stack(pngs)).repeat().take(count)
    ds = ds.map(load, num_parallel_calls=2)  # blame
    if "--cured" not in sys.argv:
        ds = ds.cache()  # blame
    return ds.batch(16).prefetch(2)


model = keras.Sequential(
    [
        keras.Input((112, 112, 3)),
        keras.layers.Conv2D(8, 4, strides=4, activation="relu"),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(1),
    ]
)
model.compile("adam", "mse")
model.fit(input_fn(2600), epochs=1, verbose=0)
