"""A tf.function is traced again for every value of a Python learning rate."""
# family: framework-leak
# truth: growing
# advice: retracing
# cured: yes

import sys

import tensorflow as tf

weights = [tf.Variable(tf.random.normal((32, 32), stddev=0.2)) for _ in range(10)]


@tf.function
def descend(x, rate):
    with tf.GradientTape() as tape:
        for w in weights:
            x = tf.tanh(x @ w)  # blame
        loss = tf.reduce_mean(tf.square(x - 0.5))
    for w, gradient in zip(weights, tape.gradient(loss, weights)):  # blame
        w.assign_sub(rate * gradient)  # blame
    return loss


batch = tf.random.normal((64, 32))
for step in range(60):
    rate = 0.1 * 0.99**step
    if "--cured" in sys.argv:
        rate = tf.constant(rate)
    loss = descend(batch, rate)  # blame
print(float(loss))
