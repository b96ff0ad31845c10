"""Trains a tiny Llama with FSDP2 on the CPU, and saves a file for each rank, as verl does.

Usage: torchrun --nproc-per-node 2 train_sharded.py FOLDER

FOLDER also gets the config, and FOLDER.logits.pt the trained model's outputs for the tokens 1 to 5.
"""

import sys

import torch
import transformers
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

[folder] = sys.argv[1:]
distributed.init_process_group("gloo")
rank, ranks = distributed.get_rank(), distributed.get_world_size()

torch.manual_seed(0)
config = transformers.LlamaConfig(
    vocab_size=100, hidden_size=64, intermediate_size=96, num_hidden_layers=2, num_attention_heads=4
)
model = transformers.LlamaForCausalLM(config)
fully_shard(model, mesh=init_device_mesh("cpu", (ranks,)))

tokens = torch.tensor([[1, 2, 3, 4, 5]])
model(tokens, labels=tokens).loss.backward()
torch.optim.AdamW(model.parameters()).step()

config.save_pretrained(folder)
torch.save(model.state_dict(), f"{folder}/model_world_size_{ranks}_rank_{rank}.pt")
logits = model(tokens).logits.detach()
if rank == 0:
    torch.save(logits, f"{folder}.logits.pt")
distributed.destroy_process_group()
