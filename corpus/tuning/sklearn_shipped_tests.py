"""pytest runs the tests of kernel PCA that ship with scikit-learn."""
# family: third-party
# truth: healthy

import sys

import pytest

sys.exit(
    pytest.main(
        ["-q", "-p", "no:cacheprovider", "--pyargs", "sklearn.decomposition.tests.test_kernel_pca"]
    )
)
