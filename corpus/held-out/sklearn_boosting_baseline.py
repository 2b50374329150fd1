"""A gradient-boosting baseline is cross-validated on normalised features."""
# family: third-party
# truth: healthy

import keras
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score

x, y = make_classification(20000, 60, n_informative=20, random_state=0)
x = keras.utils.normalize(x)
print(cross_val_score(HistGradientBoostingClassifier(max_iter=30), x, y, cv=5))
