"""A monitoring thread stops halfway through training, and its queue is never read again."""
# family: late-or-slow-leak
# truth: growing

import queue
import threading

import keras
import numpy as np
from keras import layers

updates = queue.Queue()


def monitor():
    for _ in range(350):
        updates.get().std()


threading.Thread(target=monitor, daemon=True).start()
model = keras.Sequential(
    [keras.Input((400,)), layers.Dense(128, activation="relu"), layers.Dense(400)]
)
model.compile("adam", "mse")
for _ in range(750):
    batch = np.random.rand(128, 400).astype("float32")
    model.train_on_batch(batch, batch)
    updates.put(np.square(batch))  # blame
