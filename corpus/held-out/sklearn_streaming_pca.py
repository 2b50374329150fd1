"""Incremental PCA from scikit-learn consumes batches from a TensorFlow dataset."""
# family: third-party
# truth: healthy

import tensorflow as tf
from sklearn.decomposition import IncrementalPCA

batches = tf.data.Dataset.range(45).map(lambda _: tf.random.normal((800, 200)))
pca = IncrementalPCA(20)
for batch in batches.as_numpy_iterator():
    pca.partial_fit(batch)
print(pca.explained_variance_ratio_.sum())
