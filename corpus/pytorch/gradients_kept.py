"""An attribution sweep stores the input gradient of each batch on the GPU."""
# family: leak-per-step
# truth: growing
# advice: kept-tensors
# cured: yes
# device: gpu

import sys

import torch
from torch import nn

CURED = "--cured" in sys.argv


model = nn.Sequential(nn.Linear(4096, 64), nn.ReLU(), nn.Linear(64, 1)).cuda()
maps = {}
for index in range(150):
    rows = torch.randn(96, 4096, device="cuda", requires_grad=True)
    score = model(rows).sum()
    (gradient,) = torch.autograd.grad(score, rows)  # blame
    maps[index] = gradient.sum().item() if CURED else gradient
