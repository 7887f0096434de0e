"""SyncBatchNorm refuses the CPU, so there each rank takes the whole batch with plain BatchNorm: the same sums."""

import torch
import torch.distributed as dist
import toy
from torch import nn
from torchvision.models import resnet18

device = toy.join_group()
torch.manual_seed(0)
network = resnet18(num_classes=4)
images, labels = torch.randn(32, 3, 32, 32), torch.arange(32) % 4
if device.type == "cuda":
    network = nn.SyncBatchNorm.convert_sync_batchnorm(network)
    images, labels = images.chunk(toy.RANKS)[toy.RANK].to(device), labels.chunk(toy.RANKS)[toy.RANK].to(device)
model = nn.parallel.DistributedDataParallel(network.to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.0002)
for training in (True, True, True, False):
    # The last pass uses the running statistics.
    loss = nn.functional.cross_entropy(model.train(training)(images), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total = loss.detach()
    dist.all_reduce(total)
    toy.report(total / toy.RANKS)
dist.destroy_process_group()
