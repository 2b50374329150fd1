"""A callback snapshots the weights after each of six epochs, then the average is saved."""
# family: leak-per-epoch
# truth: growing
# advice: kept-tensors

import os
import tempfile

import keras
import numpy as np


class Snapshots(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.taken = []

    def on_epoch_end(self, epoch, logs=None):
        self.taken.append(self.model.get_weights())  # blame

    def average(self):
        return [sum(versions) / len(versions) for versions in zip(*self.taken)]


x = np.random.rand(768, 3000).astype("float32")
y = np.random.randint(0, 2, 768)
model = keras.Sequential(
    [
        keras.Input((3000,)),
        keras.layers.Dense(2048, activation="relu"),
        keras.layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile("sgd", "binary_crossentropy", metrics=["accuracy"])
snapshots = Snapshots()
model.fit(x, y, batch_size=128, epochs=6, callbacks=[snapshots], verbose=0)

model.set_weights(snapshots.average())
print(model.evaluate(x, y, verbose=0))
with tempfile.TemporaryDirectory() as folder:
    model.save(os.path.join(folder, "averaged.keras"))
