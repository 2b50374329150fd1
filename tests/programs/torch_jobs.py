"""PyTorch jobs on the simulated GPU. The first argument names one."""

import socket
import sys
import time

import torch
from torch import nn

MIB = 1 << 20


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(512, 512)
        self.blocks = nn.ModuleList([nn.Sequential(nn.Linear(512, 16384), nn.Tanh())])
        self.head = nn.Linear(16384, 8)

    def forward(self, rows):
        rows = self.stem(rows)
        rows = self.blocks[0](rows)
        return self.head(rows)


def train(batches):
    model = Net().cuda()
    optimizer = torch.optim.Adam(model.parameters())
    data = torch.zeros(max(batches), 512)
    for batch in batches:
        loss = model(data[:batch].cuda()).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def steady():
    train([8192] * 30)
    counts = torch.cuda.memory_stats()
    names = [
        "allocated_bytes.all.peak",
        "allocated_bytes.all.allocated",
        "allocation.all.allocated",
    ]
    print(*(counts[name] for name in names))


def too_large():
    train([64, 64, 40000])


def gradients():
    model, kept = Net().cuda(), []
    for _ in range(80):
        rows = torch.zeros(1024, 512, dtype=torch.float32, device="cuda", requires_grad=True)
        kept.append(torch.autograd.grad(model(rows).sum(), rows))


def summed_loss():
    model, total = Net().cuda(), 0
    for _ in range(100):
        total += model(torch.zeros(32, 512, device="cuda")).sum()


def resized():
    model = Net().cuda()
    for _ in range(10):
        shard = torch.empty(0, device="cuda")
        torch.tensor(1.0)
        shard.untyped_storage().resize_(500 * MIB)
        model(torch.zeros(8, 512, device="cuda")).sum().backward()
        shard.untyped_storage().resize_(0)


def blocks():
    layers = [nn.Linear(512, 512).cuda() for _ in range(6)]
    with torch.no_grad():
        for _ in range(25):
            rows = torch.zeros(64, 512, device="cuda")
            for layer in layers:
                rows = layer(rows)


def compiled():
    double, kept = torch.compile(lambda rows: 2 * rows.sin()), []
    for _ in range(120):
        kept.append(double(torch.ones(512, 512)))


def fragments():
    pieces = [torch.empty(3600 * MIB, dtype=torch.uint8, device="cuda")]
    pieces.clear()
    pieces = [torch.empty(100 * MIB, dtype=torch.uint8, device="cuda") for _ in range(36)]
    del pieces[::2]
    torch.empty(900 * MIB, dtype=torch.uint8, device="cuda")


def fraction():
    torch.cuda.set_per_process_memory_fraction(0.25)
    torch.empty(2000 * MIB, dtype=torch.uint8, device="cuda")


def after_jax():
    import jax.numpy as jnp

    jnp.ones(1 << 20).block_until_ready()
    torch.empty(2000 * MIB, dtype=torch.uint8, device="cuda")


def after_tensorflow():
    import tensorflow as tf

    tf.ones([1 << 20]).numpy()
    torch.empty(2000 * MIB, dtype=torch.uint8, device="cuda")


def launch():
    from torch.distributed import run

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    run.main([*flags, __file__, "ranks"])


def ranks():
    torch.distributed.init_process_group("gloo")
    model, kept = nn.parallel.DistributedDataParallel(nn.Linear(512, 512)), []
    for _ in range(120):
        scores = model(torch.zeros(512, 512))
        scores.sum().backward()
        if torch.distributed.get_rank() == 1:
            kept.append(scores.detach())
    torch.distributed.destroy_process_group()


globals()[sys.argv[1]]()
# PyTorch aborts if Python exits while its backward thread is still dropping a tensor.
time.sleep(0.3)
