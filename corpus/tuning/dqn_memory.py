"""A Q-learning agent's replay memory has no size limit."""
# family: leak-per-step
# truth: growing

import random
from collections import deque

import keras
import numpy as np
import tensorflow as tf


class Screen:
    def __init__(self):
        self.rng = np.random.default_rng(3)

    def step(self, action):
        return self.rng.integers(0, 256, (72, 72), dtype=np.uint8), float(action == 1)


class Agent:
    def __init__(self):
        self.memory = deque()
        self.q = keras.Sequential(
            [
                keras.Input((72, 72, 4)),
                keras.layers.Conv2D(8, 8, strides=8, activation="relu"),
                keras.layers.Flatten(),
                keras.layers.Dense(3),
            ]
        )
        self.optimizer = keras.optimizers.RMSprop(1e-4)

    @tf.function
    def update(self, states, actions, rewards):
        with tf.GradientTape() as tape:
            values = tf.gather(self.q(states), actions, batch_dims=1)
            loss = tf.reduce_mean(tf.square(values - rewards))
        weights = self.q.trainable_weights
        self.optimizer.apply(tape.gradient(loss, weights), weights)

    def replay(self):
        states, actions, rewards = zip(*random.sample(self.memory, 16))
        self.update(np.array(states), np.array(actions), np.array(rewards, "float32"))


env, agent = Screen(), Agent()
frames = deque([env.step(0)[0]] * 4, maxlen=4)
for t in range(2400):
    state = np.stack(frames, axis=-1).astype("float32") / 255  # blame
    action = random.randrange(3)
    frame, reward = env.step(action)
    frames.append(frame)
    agent.memory.append((state, action, reward))
    if t > 32 and t % 4 == 0:
        agent.replay()
print("transitions", len(agent.memory))
