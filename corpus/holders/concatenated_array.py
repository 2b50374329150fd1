"""One array is replaced by a longer one at each step."""

# held by: bank.rows
# needs: numpy
import numpy as np


class Bank:
    rows = np.ones((0, 1024))


bank = Bank()
for _ in range(60):
    bank.rows = np.concatenate([bank.rows, np.ones((64, 1024))])
