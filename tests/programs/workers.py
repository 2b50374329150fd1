"""Starts MultiWorkerMirroredStrategy workers on loopback. Worker 1 keeps a tensor of each step."""

import json
import os
import socket
import subprocess
import sys

WORKERS = 3


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def work(index, addresses):
    task = {"type": "worker", "index": index}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        weights = tf.Variable(tf.ones([64, 64]))

    @tf.function
    def step():
        def replica():
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(weights * weights)
            gradient = tape.gradient(loss, weights)
            return tf.distribute.get_replica_context().all_reduce("sum", gradient)

        return strategy.run(replica)

    kept = []
    for _ in range(200):
        gradient = step()
        kept.append(tf.tile(gradient, [8, 8]))
        if index != 1:
            kept.clear()
    print(int(gradient[0, 0]))


if sys.argv[1] == "launch":
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(WORKERS)]
    environment = {**os.environ, "LD_PRELOAD": sys.argv[2]}
    workers = [
        subprocess.Popen([sys.executable, __file__, str(index), *addresses], env=environment)
        for index in range(WORKERS)
    ]
    sys.exit(max(abs(worker.wait()) for worker in workers))
work(int(sys.argv[1]), sys.argv[2:])
