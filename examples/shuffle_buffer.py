"""shuffle() comes after decoding, so each epoch starts by decoding everything into its buffer.

The cure is to shuffle first. Run with `--cured` to see it.
"""

import sys

import tensorflow as tf


def decode(number: tf.Tensor) -> tf.Tensor:
    return tf.fill([384, 384, 3], tf.cast(number, tf.float32))


def main(cured: bool) -> None:
    files = tf.data.Dataset.range(400)
    if cured:
        images = files.shuffle(400).map(decode)
    else:
        images = files.map(decode)
        images = images.shuffle(400)
    for _ in range(4):
        for batch in images.batch(4):
            tf.reduce_mean(batch)


if __name__ == "__main__":
    main("--cured" in sys.argv)
