import torch
import torch.distributed as dist
import toy
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.functional import mse_loss

device = toy.join_group()
mesh = init_device_mesh(device.type, (toy.RANKS,))
model = toy.network()
for module in (model[0], model[2], model):
    fully_shard(module, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
inputs, targets = (tensor[toy.RANK :: toy.RANKS].to(device) for tensor in toy.dataset().tensors)
for _ in range(12):
    loss = mse_loss(model(inputs), targets)
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    toy.report(loss)
dist.destroy_process_group()
