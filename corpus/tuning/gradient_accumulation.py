"""Gradients are accumulated by running every micro-batch under one tape."""
# family: leak-per-step
# truth: growing
# advice: gradient-tape
# cured: yes

import sys

import tensorflow as tf

MICRO_BATCHES = 130


class Regressor(tf.Module):
    def __init__(self):
        self.w_in = tf.Variable(tf.random.normal((24, 768), stddev=0.1))
        self.w_out = tf.Variable(tf.random.normal((768, 1), stddev=0.1))

    def loss(self, x, y):
        hidden = tf.tanh(x @ self.w_in)  # blame
        return tf.reduce_mean(tf.square(hidden @ self.w_out - y))


def micro_batches():
    for _ in range(MICRO_BATCHES):
        x = tf.random.normal((640, 24))
        yield x, tf.reduce_sum(x, axis=1, keepdims=True)


def one_tape(model):
    with tf.GradientTape() as tape:
        total = 0.0
        for x, y in micro_batches():
            total += model.loss(x, y)
    return tape.gradient(total, model.trainable_variables)


def tape_per_batch(model):
    sums = [tf.zeros_like(v) for v in model.trainable_variables]
    for x, y in micro_batches():
        with tf.GradientTape() as tape:
            loss = model.loss(x, y)
        grads = tape.gradient(loss, model.trainable_variables)
        sums = [s + g for s, g in zip(sums, grads)]
    return sums


if __name__ == "__main__":
    regressor = Regressor()
    accumulate = tape_per_batch if "--cured" in sys.argv else one_tape
    for variable, grad in zip(regressor.trainable_variables, accumulate(regressor)):
        variable.assign_sub(1e-3 * grad / MICRO_BATCHES)
        print(variable.shape, float(tf.norm(grad)))
