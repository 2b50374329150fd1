"""A request handler on a thread pool remembers the encoding of every distinct query."""
# family: leak-per-request
# truth: growing
# advice: kept-tensors
# cured: yes

import functools
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np

encoder = keras.Sequential(
    [keras.Input((128,), dtype="int32"), keras.layers.Embedding(256, 64), keras.layers.Dense(256)]
)


@functools.lru_cache(maxsize=16 if "--cured" in sys.argv else None)
def encode(text):
    tokens = np.frombuffer(text.encode().ljust(128), dtype=np.uint8).astype("int32")
    return encoder(tokens[None]).numpy()  # blame


def handle(request):
    return {"id": request["id"], "score": float(encode(request["query"]).max())}


with ThreadPoolExecutor(2) as pool:
    for start in range(0, 900, 10):
        requests = [{"id": i, "query": f"where is order {i}"} for i in range(start, start + 10)]
        replies = list(pool.map(handle, requests))
print(replies[-1])
