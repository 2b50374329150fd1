"""A diffusion simulation records every state in an np.empty array sized for a far longer run."""
# family: resident-pages
# truth: growing
# advice: preallocated-array
# cured: yes

import sys

import numpy as np
import tensorflow as tf


class Recorder:
    def __init__(self, capacity, shape):
        self.states = np.empty((capacity, *shape), np.float32)  # blame
        self.count = 0

    def add(self, state):
        self.states[self.count % len(self.states)] = state
        self.count += 1


@tf.function
def diffuse(heat):
    around = sum(tf.roll(heat, shift, axis) for shift in (-1, 1) for axis in (0, 1))
    return 0.6 * heat + 0.1 * around


recorder = Recorder(10 if "--cured" in sys.argv else 20_000, (128, 128))
heat = tf.random.uniform((128, 128))
for _ in range(2200):
    heat = diffuse(heat)
    recorder.add(heat.numpy())
print(recorder.count, "states, spread", float(tf.math.reduce_std(heat)))
