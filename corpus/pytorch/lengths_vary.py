"""Batches get longer by chance, so the caching allocator keeps taking slabs."""
# family: training
# truth: healthy
# device: gpu

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(256, 1024), nn.SiLU(), nn.Linear(1024, 256)).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
for length in torch.randint(16, 700, (400,)).tolist():
    loss = model(torch.randn(32, length, 256, device="cuda")).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
