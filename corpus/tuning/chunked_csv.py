"""Pandas reads a CSV file in chunks for a scikit-learn model that learns incrementally."""
# family: third-party
# truth: healthy

import os
import tempfile

import numpy as np
import pandas as pd
from sklearn.linear_model import SGDClassifier

with tempfile.TemporaryDirectory() as folder:
    path = os.path.join(folder, "clicks.csv")
    frame = pd.DataFrame(np.random.randint(0, 99, (120_000, 16))).add_prefix("f")
    frame.assign(site=np.random.choice(list("abcdef"), len(frame))).to_csv(path, index=False)

    learner = SGDClassifier()
    for _ in range(8):
        for chunk in pd.read_csv(path, chunksize=30_000):
            clicked = chunk.pop("f0") > 50
            learner.partial_fit(pd.get_dummies(chunk), clicked, classes=[False, True])
print(learner.coef_.round(1))
