"""A job table keeps the futures, and so the spectrograms, of five long recordings."""
# family: leak-per-request
# truth: growing
# advice: kept-tensors

import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf

jobs = {}


def analyse(seconds):
    audio = tf.random.normal((seconds * 16_000,))
    spectrum = tf.signal.stft(audio, frame_length=512, frame_step=128)
    power = tf.abs(spectrum)
    decibels = tf.math.log1p(power)  # blame
    return {"loudness": float(tf.reduce_mean(decibels)), "spectrogram": decibels}


def submit(pool, seconds):
    ticket = uuid.uuid4().hex
    jobs[ticket] = pool.submit(analyse, seconds)
    return ticket


with ThreadPoolExecutor(1) as pool:
    for length in (210, 170, 240, 190, 220):
        ticket = submit(pool, length)
        print(ticket, jobs[ticket].result()["loudness"])
        time.sleep(0.2)
