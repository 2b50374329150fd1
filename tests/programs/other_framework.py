"""Trains a little with PyTorch or JAX on the CPU, keeps every output, and prints the result."""

import sys

kept = []
if sys.argv[1] == "torch":
    import torch

    torch.manual_seed(0)
    model = torch.nn.Linear(512, 512)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    data = torch.utils.data.DataLoader(torch.randn(25600, 512), batch_size=256, num_workers=2)
    for rows in data:
        kept.append(model(rows))
        optimizer.zero_grad()
        kept[-1].square().mean().backward()
        optimizer.step()
else:
    import jax

    step = jax.jit(lambda rows: jax.numpy.tanh(rows @ rows))
    rows = jax.random.normal(jax.random.key(0), (512, 512))
    for _ in range(500):
        kept.append(step(rows).block_until_ready())
print(len(kept), f"{kept[-1].sum().item():.1f}")
