"""Variables, copies, eager ops and a graph on the GPU. Prints TensorFlow's own count."""

import ctypes
import json
import os
import sys

import numpy as np
import tensorflow as tf

(gpu,) = tf.config.list_physical_devices("GPU")
for limit_mib in sys.argv[1:]:
    limit = tf.config.LogicalDeviceConfiguration(memory_limit=int(limit_mib))
    tf.config.set_logical_device_configuration(gpu, [limit])
weights = tf.Variable(np.ones((256, 256), "f4"))


@tf.function
def forward(rows):
    return tf.nn.relu(rows @ weights)


kept = [forward(tf.ones([size * 512, 256])) for size in range(1, 20)]
assert weights.numpy().sum() == 256 * 256
if os.environ.get("TF_GPU_ALLOCATOR") != "cuda_malloc":  # which keeps no count
    print(json.dumps(tf.config.experimental.get_memory_info("GPU:0")), flush=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([kept, weights, forward]))  # live to the end
