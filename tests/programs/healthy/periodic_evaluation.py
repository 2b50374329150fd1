"""Healthy: a Keras fit that validates and predicts every third epoch."""

import numpy as np
import tensorflow as tf

rows, labels = np.ones((2048, 128), "f4"), np.ones((2048, 1), "f4")
layers = [tf.keras.Input((128,)), tf.keras.layers.Dense(512, "relu"), tf.keras.layers.Dense(1)]
model = tf.keras.Sequential(layers)
model.compile("adam", "mse")


def predict(epoch, logs):
    if epoch % 3 == 2:
        model.predict(np.ones((20_000, 128), "f4"), batch_size=2000, verbose=0)


callbacks = [tf.keras.callbacks.LambdaCallback(on_epoch_end=predict)]
validation = {"validation_data": (rows, labels), "validation_freq": 3}
model.fit(rows, labels, batch_size=64, epochs=24, verbose=0, callbacks=callbacks, **validation)
