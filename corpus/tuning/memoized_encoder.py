"""A search service memoizes token embeddings by query, and no query comes twice."""
# family: leak-per-request
# truth: growing
# advice: kept-tensors
# cured: yes

import functools
import random
import sys
import zlib

import tensorflow as tf

WORDS = "red blue cheap used large wooden table chair lamp sofa desk shelf".split()
table = tf.random.normal((4096, 256))
projection = tf.random.normal((256, 256), stddev=0.05)
documents = tf.random.normal((300, 256))


@tf.function(input_signature=[tf.TensorSpec([96], tf.int32)])
def encoder(ids):
    return tf.nn.gelu(tf.gather(table, ids) @ projection)  # blame


@functools.lru_cache(maxsize=16 if "--cured" in sys.argv else None)
def encode(query):
    ids = [zlib.crc32(word.encode()) % 4096 for word in query.split()]
    return encoder(tf.constant(ids + [0] * (96 - len(ids))))  # blame


def search(query):
    similarity = tf.matmul(documents, encode(query), transpose_b=True)
    return int(tf.argmax(tf.reduce_max(similarity, axis=1)))


for number in range(1100):
    best = search(" ".join(random.sample(WORDS, 4)) + f" under {number}")
print("last hit", best, encode.cache_info())
