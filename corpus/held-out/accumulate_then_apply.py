"""Gradients of several micro-batches are collected, applied and dropped."""
# family: training
# truth: healthy

import tensorflow as tf

kernel = tf.Variable(tf.random.normal((1000, 1000), stddev=0.02))
for _ in range(14):
    gradients = []
    for _ in range(16):
        x = tf.random.normal((64, 1000))
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(x @ kernel))
        gradients.append(tape.gradient(loss, kernel))
    kernel.assign_sub(0.01 * tf.add_n(gradients))
print(float(loss))
