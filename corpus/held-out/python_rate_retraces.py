"""A compiled training step takes its learning rate as a Python float and is traced anew."""
# family: framework-leak
# truth: growing
# advice: retracing
# cured: yes

import sys

import tensorflow as tf

CURED = "--cured" in sys.argv

kernels = [tf.Variable(tf.random.normal((32, 32), stddev=0.2)) for _ in range(10)]


@tf.function
def train_step(x, rate):
    with tf.GradientTape() as tape:
        hidden = x
        for kernel in kernels:
            hidden = tf.tanh(hidden @ kernel)  # blame
        loss = tf.reduce_mean(tf.square(hidden - x))
    for index, gradient in enumerate(tape.gradient(loss, kernels)):  # blame
        kernels[index].assign_sub(rate * gradient)  # blame
    return loss


data = tf.random.normal((64, 32))
for step in range(65):
    rate = 0.1 * 0.99**step
    train_step(data, tf.constant(rate) if CURED else rate)  # blame
