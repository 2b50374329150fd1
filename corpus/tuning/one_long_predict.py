"""A single predict() over a long stream gathers all of its large outputs."""
# family: leak-per-step
# truth: growing
# advice: predict-outputs
# cured: yes

import sys

import keras
import tensorflow as tf

upscaler = keras.Sequential(
    [
        keras.Input((48, 48, 3)),
        keras.layers.Conv2D(32, 3, padding="same", activation="relu"),
        keras.layers.Conv2DTranspose(3, 3, strides=2, padding="same"),
    ]
)
tiles = tf.data.Dataset.range(2000).map(lambda _: tf.random.uniform((48, 48, 3))).batch(8)
if "--cured" in sys.argv:
    brightest = max(upscaler.predict_on_batch(batch).max() for batch in tiles)
else:
    brightest = upscaler.predict(tiles, verbose=0).max()  # blame
print(brightest)
