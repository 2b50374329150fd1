"""cache() comes after decoding, so it keeps every decoded image.

The cure is to cache the small encoded form. Run with `--cured` to see it.
"""

import sys

import tensorflow as tf


def decode(number: tf.Tensor) -> tf.Tensor:
    return tf.fill([192, 192, 3], tf.cast(number, tf.float32))


def main(cured: bool) -> None:
    files = tf.data.Dataset.range(800)
    if cured:
        images = files.cache().map(decode, num_parallel_calls=2)
    else:
        images = files.map(decode, num_parallel_calls=2)
        images = images.cache()
    for batch in images.batch(8).prefetch(1):
        tf.reduce_mean(batch)


if __name__ == "__main__":
    main("--cured" in sys.argv)
