"""Each epoch's predictions are gathered under no_grad, scored and dropped."""
# family: training
# truth: healthy
# device: gpu

import torch
from torch import nn

model = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 2000)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(10):
    for _ in range(30):
        optimizer.zero_grad()
        model(torch.randn(256, 128, device="cuda")).logsumexp(1).mean().backward()
        optimizer.step()
    with torch.no_grad():
        scores = [model(torch.randn(256, 128, device="cuda")) for _ in range(30)]
    print(torch.cat(scores).max().item())
    del scores
