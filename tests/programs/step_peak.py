"""Each of 12 steps keeps 640 MiB of activations for its backward pass."""

import tensorflow as tf

weights = tf.Variable(tf.ones([512, 512]))
for _ in range(12):
    with tf.GradientTape() as tape:
        hidden = tf.ones([16384, 512])
        for _ in range(20):
            hidden = hidden @ weights
        loss = tf.reduce_sum(hidden)
    tape.gradient(loss, weights)
