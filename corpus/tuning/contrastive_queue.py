"""Contrastive training keeps a queue of negatives that takes half the run to fill."""
# family: caches
# truth: healthy
# fills: yes

import collections
import random

import tensorflow as tf

projector = tf.Variable(tf.random.normal((64, 512), stddev=0.1))
negatives = collections.deque(maxlen=420)


@tf.function
def contrast(x, others):
    with tf.GradientTape() as tape:
        keys = tf.math.l2_normalize(x @ projector, axis=1)
        loss = tf.reduce_mean(tf.reduce_logsumexp(tf.matmul(keys, others, transpose_b=True), 1))
    projector.assign_sub(0.05 * tape.gradient(loss, projector))
    return keys, loss


negatives.append(tf.random.normal((128, 512)))
for _ in range(1000):
    keys, loss = contrast(tf.random.normal((128, 64)), random.choice(negatives))
    negatives.append(keys)
print(len(negatives), float(loss))
