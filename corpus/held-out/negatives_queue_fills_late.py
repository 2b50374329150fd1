"""A contrastive learner's bounded queue of negatives is full after two thirds of the run."""
# family: caches
# truth: healthy
# fills: yes

import collections
import random

import tensorflow as tf

negatives = collections.deque(maxlen=500)
projection = tf.random.normal((512, 256))
for _ in range(750):
    keys = tf.math.l2_normalize(tf.random.normal((192, 512)) @ projection, axis=1)
    negatives.append(keys)
    logits = tf.matmul(keys, random.choice(negatives), transpose_b=True)
    loss = tf.reduce_mean(tf.reduce_logsumexp(logits, axis=1))
print(float(loss))
