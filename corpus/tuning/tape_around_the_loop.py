"""One persistent tape is reused for the whole run and records every forward pass."""
# family: leak-per-step
# truth: growing
# advice: gradient-tape
# cured: yes

import sys

import tensorflow as tf


class Regressor:
    def __init__(self):
        self.first = tf.Variable(tf.random.normal((64, 512), stddev=0.1))
        self.second = tf.Variable(tf.random.normal((512, 1), stddev=0.1))
        self.tape = tf.GradientTape(persistent=True)

    def step(self, x, y):
        if "--cured" in sys.argv:
            self.tape = tf.GradientTape()
        with self.tape:
            hidden = tf.nn.relu(x @ self.first)  # blame
            loss = tf.reduce_mean((hidden @ self.second - y) ** 2)
        variables = [self.first, self.second]
        for variable, gradient in zip(variables, self.tape.gradient(loss, variables)):
            variable.assign_sub(0.001 * gradient)
        return float(loss)


regressor = Regressor()
inputs = tf.random.normal((256, 64))
targets = tf.reduce_sum(inputs, axis=1, keepdims=True)
for _ in range(300):
    last = regressor.step(inputs, targets)
print(last)
