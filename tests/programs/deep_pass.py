"""Each step keeps one activation for every layer, slowly, and then lets them all go. With `leak`,
there are many steps of one layer, and each keeps its result."""

import sys
import time

import tensorflow as tf

leaks = "leak" in sys.argv
start, kept = tf.Variable(tf.ones([1024, 1024])), []
for _ in range(200 if leaks else 2):
    with tf.GradientTape() as tape:
        rows = start
        for _ in range(1 if leaks else 150):
            rows = tf.nn.relu(rows)
            time.sleep(0.015)
    tape.gradient(rows, start)
    kept.append(rows)
