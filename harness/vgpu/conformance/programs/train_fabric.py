import lightning
import torch
import toy
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader

fabric = lightning.Fabric(devices=toy.RANKS, strategy="ddp")
fabric.launch()
network = toy.network()
model, optimizer = fabric.setup(network, torch.optim.SGD(network.parameters(), lr=0.2, momentum=0.9))
for step, (inputs, targets) in enumerate(fabric.setup_dataloaders(DataLoader(toy.dataset(), batch_size=8))):
    accumulating = step % 2 == 0
    with fabric.no_backward_sync(model, enabled=accumulating):
        loss = mse_loss(model(inputs), targets)
        fabric.backward(loss)
    if not accumulating:
        optimizer.step()
        optimizer.zero_grad()
        toy.report(fabric.all_reduce(loss.detach()))
