"""Validation adds each batch's loss to a total, and so keeps every graph."""
# family: autograd-graph
# truth: growing
# advice: autograd-graph
# cured: yes
# device: gpu

import sys

import torch
from torch import nn

CURED = "--cured" in sys.argv


model = nn.Sequential(nn.Linear(256, 2048), nn.Tanh(), nn.Linear(2048, 10)).cuda()
total = 0
for _ in range(300):
    rows, labels = torch.randn(128, 256).cuda(), torch.randint(10, (128,)).cuda()
    loss = nn.functional.cross_entropy(model(rows), labels)  # blame
    total += loss.item() if CURED else loss
print(float(total))
