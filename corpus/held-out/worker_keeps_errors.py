"""A scoring worker logs exception objects whose tracebacks hold the rejected requests."""
# family: leak-per-request
# truth: growing

import threading

import numpy as np
import tensorflow as tf


def score(number):
    waveform = np.random.normal(size=160000)  # blame
    spectrum = tf.signal.stft(waveform[:32000], 256, 128)
    if number % 3 == 0:
        del spectrum
        raise ValueError("the clip is too noisy")
    return float(tf.reduce_mean(tf.abs(spectrum)))


def serve(requests, errors):
    for number in requests:
        try:
            score(number)
        except ValueError as error:
            errors.append(error)


errors = []
worker = threading.Thread(target=serve, args=(range(300), errors))
worker.start()
worker.join()
print(len(errors), "rejected")
