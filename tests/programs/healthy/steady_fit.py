"""Healthy: a Keras fit on a shuffled dataset."""

import numpy as np
import tensorflow as tf

rows = tf.data.Dataset.from_tensor_slices((np.ones((2048, 192), "f4"), np.ones((2048, 1), "f4")))
layers = [tf.keras.Input((192,)), tf.keras.layers.Dense(320, "relu"), tf.keras.layers.Dense(1)]
model = tf.keras.Sequential(layers)
model.compile("adam", "mse")
model.fit(rows.shuffle(400).batch(64).prefetch(2), epochs=30, verbose=0, shuffle=False)
