"""A replay ring from np.empty, far longer than the run, becomes resident as it fills."""
# family: resident-pages
# truth: growing
# advice: preallocated-array
# cured: yes

import sys

import keras
import numpy as np


class ReplayBuffer:
    def __init__(self, capacity):
        self.frames = np.empty((capacity, 84, 84, 4), dtype=np.uint8)  # blame
        self.rewards = np.empty(capacity, dtype=np.float32)
        self.count = 0

    def add(self, frame, reward):
        slot = self.count % len(self.frames)
        self.frames[slot] = frame  # blame
        self.rewards[slot] = reward
        self.count += 1

    def sample(self, size):
        picks = np.random.randint(min(self.count, len(self.frames)), size=size)
        return self.frames[picks].astype("float32") / 255, self.rewards[picks]


critic = keras.Sequential(
    [
        keras.Input((84, 84, 4)),
        keras.layers.Conv2D(4, 8, strides=8),
        keras.layers.Flatten(),
        keras.layers.Dense(1),
    ]
)
critic.compile("adam", "huber")
replay = ReplayBuffer(200 if "--cured" in sys.argv else 50_000)
for step in range(8000):
    replay.add(np.random.randint(256, size=(84, 84, 4), dtype=np.uint8), np.random.rand())
    if step % 20 == 0:
        critic.train_on_batch(*replay.sample(16))
