"""PyTorch, with fused Adam and no DataLoader. The pixels stay bytes until a batch needs them."""

import sys
from itertools import pairwise

import torch
from torch import nn

from benchmarks.scripts.jobs import JOBS, read

model, device, output, *files = sys.argv[1:]
job, data = JOBS[model], read(files)
torch.set_flush_denormal(True)
torch.manual_seed(0)

x, y = torch.from_numpy(data.pop("x")).to(device), torch.from_numpy(data.pop("y")).long().to(device)
layers = [layer for shape in pairwise(job.widths) for layer in (nn.Linear(*shape), nn.ReLU(inplace=True))]
network = nn.Sequential(*layers[:-1]).to(device)
optimizer = torch.optim.Adam(network.parameters(), job.rate, fused=True)
for epoch in range(1, job.epochs + 1):
    total = right = 0
    for rows in torch.randperm(len(x), device=device).split(job.batch):
        logits, labels = network(x.index_select(0, rows) / job.brightest), y.index_select(0, rows)
        loss = nn.functional.cross_entropy(logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total, right = total + loss.detach() * len(rows), right + (logits.argmax(1) == labels).sum()
    print(f"epoch {epoch} loss {total / len(x):.4g} accuracy {right / len(x):.4g}")
torch.save(network.state_dict(), output)
