"""A recurrent state is carried from batch to batch with its history."""
# family: autograd-graph
# truth: growing
# advice: autograd-graph
# cured: yes

import sys

import torch
from torch import nn

CURED = "--cured" in sys.argv


cell = nn.RNNCell(32, 256)
state = torch.zeros(1024, 256)
for _ in range(220):
    state = cell(torch.randn(1024, 32), state)  # blame
    if CURED:
        state = state.detach()
print(state.norm().item())
