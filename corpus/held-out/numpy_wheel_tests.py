"""Pytest runs the Fourier and polynomial tests shipped with NumPy beside TensorFlow."""
# family: third-party
# truth: healthy

import os
import sys
import tempfile

import pytest
import tensorflow as tf

print("TensorFlow", tf.__version__)
packages = ["numpy.fft.tests.test_helper", "numpy.polynomial.tests"]
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "--noconftest", "--pyargs", *packages]))
