"""The loop itself keeps the pipeline's batches. No stage is to blame."""

import tensorflow as tf

data = tf.data.Dataset.range(1200).map(
    lambda number: tf.fill([128, 128], tf.cast(number, "float32"))
)
data = data.shuffle(16).batch(8)
data = data.prefetch(2)
kept = []
for batch in data:
    kept.append(batch)
