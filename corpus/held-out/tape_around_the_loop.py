"""One gradient tape is opened outside the loop over micro-batches and records them all."""
# family: leak-per-step
# truth: growing
# advice: gradient-tape

import time

import numpy as np
import tensorflow as tf

weights = tf.Variable(tf.random.normal((64, 512), stddev=0.1))
total = 0.0
with tf.GradientTape() as tape:
    for _ in range(400):
        batch = np.random.normal(size=(256, 64)).astype("float32")
        hidden = tf.tanh(tf.matmul(batch, weights))  # blame
        total += tf.reduce_mean(hidden)
        time.sleep(0.006)
weights.assign_sub(0.01 * tape.gradient(total, weights))
print(float(total))
