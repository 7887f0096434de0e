"""torch.load puts each tensor back on the GPU that it was saved from."""

import io
import os

import torch
import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel

device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
network = toy.network().to(device)
file = io.BytesIO()
torch.save(network.state_dict(), file)
checkpoint = [file.getvalue()]
dist.broadcast_object_list(checkpoint, src=0)
network.load_state_dict(torch.load(io.BytesIO(checkpoint[0]), map_location=device if toy.is_fixed() else None))
model = DistributedDataParallel(network)
toy.train(model)
dist.destroy_process_group()
