"""Runs out of the device in the way that the argument names, and catches the error."""

import sys

import tensorflow as tf


def too_large():
    tf.ones([2048, 1024, 1024])


def growth():
    kept, step = [], tf.function(lambda rows: rows + 1)
    rows = tf.ones([2048, 1024])
    while True:
        kept.append(step(rows))


def activations():
    weights = tf.Variable(tf.ones([512, 512]))
    with tf.GradientTape():
        hidden = tf.ones([65536, 512])
        for _ in range(22):
            hidden = hidden @ weights


try:
    globals()[sys.argv[1]]()
except tf.errors.ResourceExhaustedError:
    print("caught", file=sys.stderr)
