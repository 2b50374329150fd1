"""A leak on the host: a Python float passed to a tf.function makes a new graph at every step.

The cure is to pass a tensor. Run with `--cured` to see it.
"""

import sys

import tensorflow as tf

layers = [tf.Variable(tf.eye(48)) for _ in range(5)]


@tf.function
def descend(inputs: tf.Tensor, rate: float | tf.Tensor) -> None:
    with tf.GradientTape() as tape:
        for layer in layers:
            inputs = tf.nn.relu(inputs @ layer)
        loss = tf.reduce_mean(tf.square(inputs))
    for layer, gradient in zip(layers, tape.gradient(loss, layers), strict=True):
        layer.assign_sub(rate * gradient)


def main(cured: bool) -> None:
    tf.get_logger().setLevel("ERROR")
    inputs = tf.ones([16, 48])
    for step in range(100):
        rate = 0.05 * 0.99**step
        descend(inputs, tf.constant(rate) if cured else rate)


if __name__ == "__main__":
    main("--cured" in sys.argv)
