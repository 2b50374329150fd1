"""Each DataLoader worker remembers every augmented sample that it has made."""
# family: worker
# truth: growing
# advice: kept-tensors
# cured: yes

import sys

import torch
from torch.utils.data import DataLoader, Dataset

CURED = "--cured" in sys.argv


class Noise(Dataset):
    def __init__(self):
        self.made = {}

    def __len__(self):
        return 1200

    def __getitem__(self, index):
        sample = torch.rand(3, 160, 160)  # blame
        if not CURED:
            self.made[index] = sample
        return sample.mean((1, 2))


print(sum(batch.sum().item() for batch in DataLoader(Noise(), 8, num_workers=2)))
