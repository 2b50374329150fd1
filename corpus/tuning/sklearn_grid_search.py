"""scikit-learn cross-validates a grid of kernel approximations."""
# family: third-party
# truth: healthy

from sklearn.datasets import make_classification
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

x, y = make_classification(8000, 100, random_state=0)
pipeline = make_pipeline(StandardScaler(), Nystroem(random_state=0), RidgeClassifier())
grid = {"nystroem__n_components": [100, 200, 300], "ridgeclassifier__alpha": [0.1, 10]}
print(GridSearchCV(pipeline, grid, cv=4).fit(x, y).best_params_)
