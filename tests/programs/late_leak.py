"""Passes tensors of one size for a while, and then starts to keep some. Prints the bytes kept."""

import tensorflow as tf

table = tf.ones([64, 1 << 20])
rows = tf.ones([256, 512])
kept = []
for step in range(3000):
    passing = rows
    for _ in range(10):
        passing = passing + 1
    if step >= 2000:
        kept.append(passing * 2)
print(len(kept) * 256 * 512 * 4)
