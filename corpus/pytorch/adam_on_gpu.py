"""A plain training loop, whose optimizer makes its state in the first step."""
# family: training
# truth: healthy
# device: gpu

import torch
from torch import nn

layers = [nn.Sequential(nn.Linear(1024, 1024), nn.LayerNorm(1024), nn.ReLU()) for _ in range(12)]
model = nn.Sequential(*layers).cuda()
optimizer = torch.optim.Adam(model.parameters())
losses = []
for _ in range(300):
    loss = model(torch.randn(256, 1024).cuda()).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
