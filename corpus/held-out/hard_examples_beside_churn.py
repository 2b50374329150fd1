"""A miner keeps one hard example per step while far larger batches come and go."""
# family: late-or-slow-leak
# truth: growing
# advice: kept-tensors
# cured: yes

import collections
import random
import sys

import tensorflow as tf

CURED = "--cured" in sys.argv

hardest = collections.deque(maxlen=10 if CURED else None)
filters = tf.random.normal((3, 3, 3, 2))
for _ in range(300):
    batch = tf.random.uniform((random.randint(8, 40), 128, 128, 3))
    response = tf.nn.conv2d(batch, filters, 4, "SAME")
    losses = tf.reduce_mean(tf.square(response), axis=(1, 2, 3))
    hardest.append(tf.gather(batch, tf.argmax(losses)))  # blame
print(len(hardest), "examples mined")
