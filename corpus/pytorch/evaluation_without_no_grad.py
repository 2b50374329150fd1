"""After training, predictions are collected while autograd still records."""
# family: autograd-graph
# truth: growing
# advice: autograd-graph
# cured: yes

import sys

import torch
from torch import nn

CURED = "--cured" in sys.argv


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(64, 1024), nn.Linear(1024, 4)

    def forward(self, rows):
        hidden = self.body(rows).relu()  # blame
        return self.head(hidden)


model = Classifier()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(40):
    optimizer.zero_grad()
    model(torch.randn(256, 64)).square().mean().backward()
    optimizer.step()
model.eval()
predictions = []
with torch.set_grad_enabled(not CURED):
    for _ in range(250):
        predictions.append(model(torch.randn(256, 64)))
print(torch.cat(predictions).shape)
