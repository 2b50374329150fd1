"""One tape records the whole run."""

# held by: tape
# needs: tensorflow
import tensorflow as tf

weights = tf.Variable(tf.ones([256, 256]))
with tf.GradientTape() as tape:
    for _ in range(400):
        loss = tf.reduce_sum(tf.tanh(weights))
