"""A small convolutional network trains for some epochs from DataLoader workers."""
# family: training
# truth: healthy

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

data = TensorDataset(torch.rand(2048, 3, 32, 32), torch.randint(10, (2048,)))
model = nn.Sequential(
    nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(7200, 10)
)
optimizer = torch.optim.Adam(model.parameters())
for _ in range(5):
    for images, labels in DataLoader(data, 64, shuffle=True, num_workers=2):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
