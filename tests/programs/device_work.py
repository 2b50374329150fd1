"""Variables, copies, eager ops and a graph on the GPU. Prints TensorFlow's own count."""

import json
import os

import numpy as np
import tensorflow as tf

assert tf.config.list_physical_devices("GPU")
weights = tf.Variable(np.ones((256, 256), "f4"))


@tf.function
def forward(rows):
    return tf.nn.relu(rows @ weights)


kept = [forward(tf.ones([size * 512, 256])) for size in range(1, 20)]
assert weights.numpy().sum() == 256 * 256
if os.environ.get("TF_GPU_ALLOCATOR") != "cuda_malloc":  # which keeps no count
    print(json.dumps(tf.config.experimental.get_memory_info("GPU:0")))
