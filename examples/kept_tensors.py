"""Each step's predictions are kept for a metric, on the GPU if there is one.

The cure is to keep the number that is needed. Run with `--cured` to see it.
"""

import sys

import tensorflow as tf

embeddings = tf.ones([100_000, 256])
projection = tf.ones([256, 768])


@tf.function
def predict(tokens: tf.Tensor) -> tf.Tensor:
    rows = tf.gather(embeddings, tokens)
    return rows @ projection


def main(cured: bool) -> None:
    tokens, scores = tf.range(512), []
    for _ in range(200):
        logits = predict(tokens)
        scores.append(float(tf.reduce_max(logits)) if cured else logits)


if __name__ == "__main__":
    main("--cured" in sys.argv)
