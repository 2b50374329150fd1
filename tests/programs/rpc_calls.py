"""TensorFlow 2.11 leaks a few hundred bytes on its own threads at each of these calls.

The leaked blocks pin the pages of the messages between them.
"""

import socket

import tensorflow as tf

with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    address = f"127.0.0.1:{probe.getsockname()[1]}"

message, scalar = tf.ones([25, 256], tf.int32), tf.TensorSpec([], tf.int32)
largest = tf.function(tf.reduce_max).get_concrete_function(tf.TensorSpec.from_tensor(message))
server = tf.distribute.experimental.rpc.Server.create("grpc", address)
server.register("largest", largest)
server.start()
client = tf.distribute.experimental.rpc.Client.create("grpc", address, name="test")
for _ in range(40_000):
    client.call("largest", [message], output_specs=scalar).get_value()
