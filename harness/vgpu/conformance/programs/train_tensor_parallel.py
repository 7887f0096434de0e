import torch
import torch.distributed as dist
import toy
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.functional import mse_loss

device = toy.join_group()
mesh = init_device_mesh(device.type, (toy.RANKS,))
model = parallelize_module(toy.network().to(device), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
inputs, targets = (tensor.to(device) for tensor in toy.dataset().tensors)
for _ in range(12):
    loss = mse_loss(model(inputs), targets)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    toy.report(loss)
dist.destroy_process_group()
