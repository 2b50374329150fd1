"""Work that every release of TensorFlow 2 can do on a GPU. The argument names it."""

import sys

import tensorflow as tf

WORDS_IN_MIB = 2**18


def filled(mib):
    return tf.fill([mib * WORDS_IN_MIB], 1.0)


def too_large():
    filled(6000)


def fragments():
    short = [filled(32) for _ in range(72)][::2]
    long = [filled(384) for _ in range(6)]
    print(len(short), len(long))


def until_refused():
    kept = []
    try:
        while True:
            kept.append(filled(64))
    except tf.errors.ResourceExhaustedError:
        print(64 * len(kept))


def session():
    v1 = tf.compat.v1
    v1.disable_eager_execution()
    rows = v1.placeholder(tf.float32, [])
    handle = v1.get_session_handle(tf.fill([4 * WORDS_IN_MIB], rows))
    with v1.Session() as running:
        kept = []
        for step in range(100):
            kept.append(running.run(handle, {rows: step}))
        kept.clear()


globals()[sys.argv[1]]()
