"""tf.py_function is called at every step, and TensorFlow keeps each function that it is given.

The cure is to make the op once, inside a tf.function. Run with `--cured` to see it.
"""

import sys

import tensorflow as tf


def augment(image: tf.Tensor) -> tf.Tensor:
    return image.numpy()[::-1]


@tf.function
def augment_in_graph(image: tf.Tensor) -> tf.Tensor:
    return tf.py_function(augment, [image], tf.float32)


def main(cured: bool) -> None:
    for step in range(400):
        image = tf.fill([256, 256], float(step))
        if cured:
            augment_in_graph(image)
        else:
            tf.py_function(augment, [image], tf.float32)


if __name__ == "__main__":
    main("--cured" in sys.argv)
