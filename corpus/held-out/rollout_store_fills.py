"""A rollout store of zeros, far larger than the run needs, becomes resident as it is used."""
# family: resident-pages
# truth: growing
# advice: preallocated-array

import numpy as np
import tensorflow as tf


class Store:
    def __init__(self, capacity):
        self.frames = np.zeros((capacity, 16, 84, 84), dtype="uint8")  # blame
        self.size = 0

    def add(self, frames):
        self.frames[self.size] = frames  # blame
        self.size += 1


store = Store(8000)
policy = tf.random.normal((84 * 84, 6))
for _ in range(1800):
    frames = np.random.randint(0, 255, (16, 84, 84), dtype="uint8")
    actions = tf.argmax(tf.cast(frames.reshape(16, -1), tf.float32) @ policy, axis=1)
    store.add(frames)
print(store.size, actions.numpy())
