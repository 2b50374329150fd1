"""A forward hook that was added to debug one batch keeps every activation."""
# family: leak-per-step
# truth: growing
# advice: kept-tensors
# cured: yes
# device: gpu

import sys

import torch
from torch import nn

CURED = "--cured" in sys.argv


model = nn.Sequential(nn.Linear(128, 1024), nn.GELU(), nn.Linear(1024, 1)).to("cuda")
seen = []
handle = model[1].register_forward_hook(lambda module, inputs, output: seen.append(output.detach()))
if CURED:
    handle.remove()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(200):
    optimizer.zero_grad()
    loss = model(torch.randn(512, 128, device="cuda")).abs().mean()  # blame
    loss.backward()
    optimizer.step()
