"""Trains a tiny Llama with FSDP2 on two CPU processes, and saves a file for each, as verl does.

Usage: python train_sharded.py FOLDER

FOLDER also gets the config, and FOLDER.logits.pt the trained model's outputs for the tokens 1 to 5.
"""

import os
import sys
import tempfile

import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import LlamaConfig, LlamaForCausalLM

RANKS = 2


def train(rank: int, folder: str, rendezvous: str) -> None:
    distributed.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=RANKS)
    torch.manual_seed(0)
    sizes = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 96}
    config = LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=4)
    model = LlamaForCausalLM(config)
    fully_shard(model, mesh=init_device_mesh("cpu", (RANKS,)))

    tokens = torch.tensor([[1, 2, 3, 4, 5]])
    model(tokens, labels=tokens).loss.backward()
    torch.optim.AdamW(model.parameters()).step()

    torch.save(model.state_dict(), f"{folder}/model_world_size_{RANKS}_rank_{rank}.pt")
    logits = model(tokens).logits.detach()
    if rank == 0:
        config.save_pretrained(folder)
        torch.save(logits, f"{folder}.logits.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    [output] = sys.argv[1:]
    os.makedirs(output, exist_ok=True)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as scratch:
        arguments = (output, f"{scratch}/rendezvous")
        torch.multiprocessing.start_processes(train, arguments, RANKS, start_method="fork")
