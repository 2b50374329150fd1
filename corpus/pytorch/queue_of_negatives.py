"""A bounded queue of embeddings fills early, and then turns over."""
# family: bounded
# truth: healthy
# fills: yes

import collections

import torch
from torch import nn

encoder = nn.Linear(64, 512)
optimizer = torch.optim.SGD(encoder.parameters(), 0.01)
queue = collections.deque(maxlen=60)
for _ in range(900):
    keys = encoder(torch.randn(512, 64))
    queue.append(keys.detach())
    loss = (keys * queue[0]).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
