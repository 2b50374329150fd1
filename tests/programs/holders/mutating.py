"""Threads build and free containers as fast as they can, while the first asks for searches."""

import collections
import gc
import glob
import os
import random
import sys
import threading
import time

import numpy as np


class Node:
    def __init__(self, rest):
        self.rest, self.cycle, self.data = rest, self, bytes(random.randrange(1 << 12))


def nested(depth):
    local = [np.empty(8, object), {depth: bytearray(1 << 16)}]
    yield from nested(depth - 1) if depth else [local]


def mutate(shared):
    while not stop.is_set():
        kind = type("Kind", (Node,), {})
        shared["list"] = [bytearray(1 << 17) for _ in range(random.randrange(60))]
        shared["dict"] = {index: kind(None) for index in range(random.randrange(2000))}
        shared["deque"] = collections.deque((index, {index}) for index in range(3000))
        shared["array"] = np.array([shared["list"], None, *range(500)], object)[1:]
        shared["generator"] = nested(random.randrange(50))
        next(shared["generator"])
        shared.pop(random.choice(list(shared)))
        if random.random() < 0.1:
            gc.collect()


def spawn_threads():
    while not stop.is_set():
        thread = threading.Thread(target=lambda: list(nested(20)))
        thread.start()
        thread.join()


stop, ballast = threading.Event(), bytearray(16 << 20)
threads = [threading.Thread(target=mutate, args=[{}]) for _ in range(3)]
threads.append(threading.Thread(target=spawn_threads))
for thread in threads:
    thread.start()
while not (records := glob.glob(f"gpumem-runs/*/{os.getpid()}-*.gpumem")):
    time.sleep(0.1)
question = records[0].replace(".gpumem", ".question")
for number in range(int(sys.argv[1])):
    with open(question, "wb") as file:
        file.write(number.to_bytes(8, "little"))
    while os.path.exists(question):
        time.sleep(0.005)
stop.set()
