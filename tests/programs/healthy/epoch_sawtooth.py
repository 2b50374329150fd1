"""Healthy: each epoch gathers 60 MiB of outputs, and drops them at its end."""

import tensorflow as tf

weights = tf.ones([256, 256])
forward = tf.function(lambda rows: tf.nn.relu(rows @ weights))
for _ in range(7):
    outputs = []
    for _ in range(120):
        outputs.append(forward(tf.ones([512, 256])))
    tf.reduce_mean([tf.reduce_mean(output) for output in outputs])
