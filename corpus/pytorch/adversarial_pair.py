"""A generator and a critic take turns, with two backward passes in each step."""
# family: training
# truth: healthy
# device: gpu

import torch
from torch import nn

generator = nn.Sequential(nn.Linear(64, 2048), nn.ReLU(), nn.Linear(2048, 784)).cuda()
critic = nn.Sequential(nn.Linear(784, 2048), nn.LeakyReLU(), nn.Linear(2048, 1)).cuda()
first, second = (torch.optim.RMSprop(own.parameters()) for own in (critic, generator))
for _ in range(300):
    fake = generator(torch.randn(512, 64, device="cuda"))
    first.zero_grad()
    (critic(fake.detach()).mean() - critic(torch.rand_like(fake)).mean()).backward()
    first.step()
    second.zero_grad()
    critic(fake).mean().neg().backward()
    second.step()
