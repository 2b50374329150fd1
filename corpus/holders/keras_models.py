"""Every trial's model is kept."""

# held by: trials
# needs: tensorflow
import keras

trials = []
for _ in range(60):
    model = keras.Sequential([keras.Input([512]), keras.layers.Dense(1024)])
    model(keras.ops.ones([1, 512]))
    trials.append(model)  # stored
