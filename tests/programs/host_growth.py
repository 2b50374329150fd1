"""Grows in the way that the argument names until it gets an error, which it then handles."""

import sys

import numpy as np


def arrays():
    kept = []
    while True:
        kept.append(np.ones((1024, 1024)))


def objects():
    kept = None
    while True:
        kept = (kept, str(id(kept)))


def cache():
    import tensorflow as tf

    images = tf.data.Dataset.range(100_000).map(
        lambda n: tf.fill([256, 256, 3], tf.cast(n, "float32"))
    )
    images = images.cache()
    for batch in images.batch(4):
        tf.reduce_sum(batch)


try:
    globals()[sys.argv[1]]()
except Exception as error:
    with open("/proc/self/status") as status:
        (resident,) = [line.split()[1] for line in status if line.startswith("RssAnon")]
    print(type(error).__name__.replace("_Array", ""), int(resident) // 1024)
