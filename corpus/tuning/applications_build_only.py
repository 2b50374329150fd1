"""ResNet101 is built and its parameters are counted."""
# family: third-party
# truth: healthy
# fills: yes

import keras

model = keras.applications.ResNet101(weights=None)
print(model.count_params())
