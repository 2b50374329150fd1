"""Large rollouts are dropped after each update while small previews stay for good."""
# family: late-or-slow-leak
# truth: growing
# advice: kept-tensors
# cured: yes

import collections
import sys

import tensorflow as tf

previews = collections.deque(maxlen=4 if "--cured" in sys.argv else None)


def collect(steps):
    rollout = []
    for _ in range(steps):
        frames = tf.random.uniform((16, 128, 128, 3))
        rollout.append(frames)
        previews.append(tf.image.resize(frames[:4], (64, 64)))  # blame
    return rollout


def update(baseline, rollout):
    for frames in rollout:
        baseline.assign(0.99 * baseline + 0.01 * tf.reduce_mean(frames, axis=0))


def main():
    baseline = tf.Variable(tf.zeros((128, 128, 3)))
    for _ in range(12):
        update(baseline, collect(40))
    print(float(tf.reduce_mean(baseline)))


main()
