"""A Q-learning agent remembers every frame because its replay memory has no limit."""
# family: leak-per-step
# truth: growing
# cured: yes

import collections
import random
import sys

import keras
import numpy as np
from keras import layers

CURED = "--cured" in sys.argv


class Agent:
    def __init__(self):
        self.memory = collections.deque(maxlen=40 if CURED else None)
        self.net = keras.Sequential(
            [
                keras.Input((84, 84, 4)),
                layers.AveragePooling2D(6),
                layers.Flatten(),
                layers.Dense(4),
            ]
        )
        self.net.compile("adam", "huber")

    def observe(self):
        frame = np.random.rand(84, 84, 4)  # blame
        self.memory.append(frame)
        return int(np.argmax(self.net(frame[None])))

    def replay(self):
        frames = np.stack(random.sample(list(self.memory), 8))
        self.net.train_on_batch(frames, np.zeros((8, 4)))


agent = Agent()
for step in range(1, 601):
    agent.observe()
    if step % 12 == 0:
        agent.replay()
