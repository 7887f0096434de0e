import torch
import toy
from accelerate import Accelerator
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader

accelerator = Accelerator(cpu=toy.DEVICE_TYPE == "cpu")
network = toy.network()
model, optimizer, loader = accelerator.prepare(
    network, torch.optim.Adam(network.parameters(), lr=0.01), DataLoader(toy.dataset(), batch_size=8)
)
for inputs, targets in loader:
    loss = mse_loss(model(inputs), targets)
    accelerator.backward(loss)
    accelerator.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    toy.report(accelerator.gather(loss.detach()).mean())
accelerator.end_training()
