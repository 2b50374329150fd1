"""SciPy factorises and solves a sparse Poisson problem for a series of coefficients."""
# family: third-party
# truth: healthy

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

SIDE = 200
line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(SIDE, SIDE))
laplacian = sparse.kronsum(line, line, format="csc")
for damping in np.geomspace(1e-3, 1, 12):
    factors = linalg.splu(laplacian + damping * sparse.identity(SIDE**2, format="csc"))
    print(f"{damping:.3f}", factors.solve(np.ones(SIDE**2)).max())
