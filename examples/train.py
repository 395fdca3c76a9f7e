"""An ordinary training job that knows nothing of gputap. It uses the GPU if there is one."""

import itertools

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
width = 512 if device == "cuda" else 64
layer = nn.TransformerEncoderLayer(width, nhead=4, dim_feedforward=4 * width, batch_first=True)
model = nn.TransformerEncoder(layer, num_layers=2).to(device)
optimizer = torch.optim.AdamW(model.parameters())

for step in itertools.count():
    batch = torch.randn(8, 64, width).to(device)
    loss = nn.functional.mse_loss(model(batch), batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 500 == 10:
        print(f"step {step} on {device}: loss {loss.item():.3f}", flush=True)
