"""A callback keeps the reconstructions of each of five epochs."""
# family: leak-per-epoch
# truth: growing
# advice: kept-tensors
# cured: yes

import sys

import keras
import numpy as np


class Reconstructions(keras.callbacks.Callback):
    def __init__(self, samples):
        super().__init__()
        self.samples = samples
        self.per_epoch = []

    def on_epoch_end(self, epoch, logs=None):
        decoded = self.model(self.samples, training=False)  # blame
        if "--cured" in sys.argv:
            decoded = float(keras.ops.mean(decoded))
        self.per_epoch.append(decoded)


x = np.random.default_rng(0).random((6000, 1024), dtype=np.float32)
autoencoder = keras.Sequential(
    [
        keras.Input((1024,)),
        keras.layers.Dense(64, activation="relu"),
        keras.layers.Dense(1024, activation="sigmoid"),
    ]
)
autoencoder.compile("adam", "mse")
autoencoder.fit(x, x, batch_size=32, epochs=5, callbacks=[Reconstructions(x)], verbose=2)
