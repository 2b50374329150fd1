"""Lets PyTorch and JAX start on the simulator, when its folder is on PYTHONPATH."""

import os
import sys
from typing import Any

# PyTorch names hundreds of NVIDIA's functions that it never calls here.
sys.setdlopenflags(os.RTLD_LAZY)
os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"


def exists(path: Any, on_disk: Any = os.path.exists) -> bool:
    """JAX looks for the driver's device file."""
    has_device = os.environ.get("CUDA_VISIBLE_DEVICES") != "-1"
    return bool(path == "/dev/nvidiactl" and has_device or on_disk(path))


os.path.exists = exists
