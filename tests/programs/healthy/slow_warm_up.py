"""Healthy: new sequence lengths, each a new trace and a new mask, keep coming for half the run."""

import numpy as np
import tensorflow as tf

tf.get_logger().setLevel("ERROR")
weights = tf.Variable(tf.ones([64, 64]))
masks = {}


@tf.function
def step(rows):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.tanh(rows @ weights))
    weights.assign_sub(0.01 * tape.gradient(loss, weights))


for number in range(3000):
    length = 100 + min(number // 50, 30) if number < 1500 else 100 + number % 30
    if length not in masks:
        masks[length] = np.ones((length, 4096), "f4")
    step(tf.ones([length * 16, 64]))
