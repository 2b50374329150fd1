"""A callback snapshots the weights after each of six epochs, and then the model is saved."""
# family: leak-per-epoch
# truth: growing
# advice: kept-tensors
# cured: yes

import sys
import tempfile

import keras
import numpy as np
from keras import layers

CURED = "--cured" in sys.argv


class Snapshots(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.saved = []

    def on_epoch_end(self, epoch, logs=None):
        if CURED:
            self.saved.clear()
        self.saved.append((logs["loss"], self.model.get_weights()))  # blame


x, y = np.random.rand(640, 1500).astype("float32"), np.random.rand(640, 1)
model = keras.Sequential(
    [keras.Input((1500,)), layers.Dense(3000, activation="relu"), layers.Dense(1)]
)
model.compile(keras.optimizers.SGD(1e-4), "mse")
snapshots = Snapshots()
model.fit(x, y, epochs=6, batch_size=64, callbacks=[snapshots], verbose=0)
model.set_weights(min(snapshots.saved, key=lambda entry: entry[0])[1])
model.evaluate(x, y, verbose=0)
with tempfile.TemporaryDirectory() as folder:
    model.save(f"{folder}/best.keras")
