"""The trimming workload: each epoch fills a shuffle buffer on tf.data's threads, and frees it."""

import tensorflow as tf

rows = tf.data.Dataset.range(6000).map(lambda number: tf.fill([6000 + number % 7 * 1000], 0.5))
sums = rows.shuffle(6000).map(tf.reduce_sum).batch(500).prefetch(1)
for _ in range(8):
    for _batch in sums:
        pass
