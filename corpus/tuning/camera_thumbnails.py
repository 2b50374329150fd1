"""A camera loop churns through large frames and keeps a small thumbnail of each."""
# family: late-or-slow-leak
# truth: growing
# cured: yes

import collections
import sys

import numpy as np
import tensorflow as tf


@tf.function
def motion(previous, current):
    change = tf.abs(tf.cast(current, tf.float32) - tf.cast(previous, tf.float32))
    return tf.reduce_mean(change)


class Camera:
    def __init__(self):
        self.scene = np.random.randint(0, 255, (540, 960, 3), np.uint8)

    def read(self):
        return np.roll(self.scene, np.random.randint(40), axis=1)


def watch(camera, frames):
    timeline = collections.deque(maxlen=30 if "--cured" in sys.argv else None)
    previous = camera.read()
    for _ in range(frames):
        frame = camera.read()
        level = float(motion(previous, frame))
        timeline.append((level, frame[::5, ::5].tobytes()))  # blame
        previous = frame
    return max(level for level, _ in timeline)


print("most motion", watch(Camera(), 1150))
