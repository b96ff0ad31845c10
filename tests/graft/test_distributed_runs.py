"""Warm starts of runs that save with torch.distributed.checkpoint."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict

import tensorgraft as tg
from support import distributed
from support.command import PROGRAM, error_of, listing, run
from support.process_group import run_ranks

TRAINING = """
import json, subprocess
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh

class Run:
    def __init__(self, rows, seed):
        torch.manual_seed(seed)
        layers = nn.Embedding(rows, 8), nn.Linear(8, 5), nn.Tanh(), nn.Linear(5, 1)
        self.model = nn.Sequential(*layers)
        fully_shard(self.model, mesh=init_device_mesh("cpu", (ranks,)))
        self.optimizer = torch.optim.Adam(self.model.parameters(), 0.05)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 2, 0.5)
        self.step = 0

    def state(self):
        model, optimizer = get_state_dict(self.model, self.optimizer)
        scheduler = self.scheduler.state_dict()
        return {"model": model, "optim": optimizer, "scheduler": scheduler, "step": self.step}

    def load(self, folder):
        state = self.state()
        dcp.load(state, checkpoint_id=folder)
        loaded = {"model_state_dict": state["model"], "optim_state_dict": state["optim"]}
        set_state_dict(self.model, self.optimizer, **loaded)
        self.scheduler.load_state_dict(state["scheduler"])
        self.step = state["step"]
        return self

    def train(self, steps):
        losses = []
        for _ in range(steps):
            ids = torch.randint(11, (32,), generator=torch.Generator().manual_seed(self.step))
            loss = (self.model(ids)[:, 0] - ids.float().sin()).square().mean()
            loss.backward()
            self.optimizer.step(), self.optimizer.zero_grad(), self.scheduler.step()
            self.step += 1
            losses.append(loss.item())
        return losses

def report(**losses):
    if rank == 0:
        with open(f"losses-{ranks}.json", "w") as file:
            json.dump(losses, file)
"""

TWO_RANKS = f"""
old = Run(11, seed=0)
old.train(3)
dcp.save(old.state(), checkpoint_id="old")
dcp.save(Run(17, seed=1).state(), checkpoint_id="new")
if rank == 0:
    words = "graft old --into new --resize model.0.weight --resume -o warm"
    subprocess.run([{str(PROGRAM)!r}, *words.split()], check=True)
dist.barrier()
report(old=old.train(4), warm=Run(17, seed=2).load("warm").train(4), cold=Run(17, seed=1).train(4))
"""


@pytest.fixture(scope="module")
def fsdp(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fsdp")
    run_ranks(TRAINING + TWO_RANKS, 2, folder)
    return folder


def test_fsdp2_goes_on_as_if_its_table_had_not_grown(fsdp):
    losses = json.loads((fsdp / "losses-2.json").read_text())
    assert losses["warm"] == pytest.approx(losses["old"], rel=1e-6)
    assert losses["cold"] != pytest.approx(losses["old"], rel=0.1)


def test_three_ranks_resume_from_what_two_were_to(fsdp):
    run_ranks(TRAINING + 'report(warm=Run(17, seed=2).load("warm").train(4))', 3, fsdp)
    two, three = (json.loads((fsdp / f"losses-{count}.json").read_text()) for count in (2, 3))
    assert three["warm"] == pytest.approx(two["old"], rel=1e-4)


def test_the_output_has_the_targets_chunks_and_other_values(fsdp):
    tg.graft(fsdp / "old", into=fsdp / "new", resize="model.0.weight").save("warm")
    assert distributed.chunks("warm") == distributed.chunks(fsdp / "new")
    assert ("model.0.weight", (9, 0), (8, 8)) in distributed.chunks("warm")
    old, new, warm = map(distributed.load, [fsdp / "old", fsdp / "new", "warm"])
    for key in "scheduler", "step":
        assert warm[key] == new[key] != old[key]
    assert warm["optim"]["param_groups"] == new["optim"]["param_groups"]
    for slot in "exp_avg", "exp_avg_sq":
        before, after = (state["optim"]["state"]["0.weight"][slot] for state in (old, warm))
        assert torch.equal(after, torch.cat([before, torch.zeros(6, 8)]))


def test_an_extension_or_a_flag_chooses_another_format(fsdp):
    words = ["graft", fsdp / "old", "--into", fsdp / "new", "--resize", "model.0.weight", "-o"]
    run(*words, "warm.safetensors"), run(*words, "warm", "--to", "torch")
    table = distributed.load(fsdp / "warm")["model"]["0.weight"]
    assert torch.equal(load_file("warm.safetensors")["model.0.weight"], table)
    assert torch.equal(torch.load("warm")["model"]["0.weight"], table)


def trained(layers, steps, lr, *, flat=False, optimizer=torch.optim.Adam):
    """As torchtitan saves a run if `flat`: no key above the model, and no nesting below it."""
    model = torch.nn.ModuleDict({name: torch.nn.Linear(3, size) for name, size in layers.items()})
    optimizer = optimizer(model.parameters(), lr)
    for _ in range(steps):
        sum(layer(torch.randn(3)).sum() for layer in model.values()).backward()
        optimizer.step(), optimizer.zero_grad()
    options = StateDictOptions(flatten_optimizer_state_dict=flat)
    weights, state = get_state_dict(model, optimizer, options=options)
    others = {"optimizer": state, "train_state": {"step": steps}, "config": {"epoch": steps}}
    return (weights if flat else {"model": weights}) | others


def test_a_flattened_optimizer_follows_a_rename_and_gains_a_layer():
    old = trained({"a": 2}, 3, 0.25, flat=True)
    new = trained({"first": 4, "b": 2}, 0, 0.5, flat=True)
    distributed.save(old, "old"), distributed.save(new, "new")
    flags = ["--rename-prefix", "a.", "b.", "--exclude", "first.*", "--resume"]
    run("graft", "old", "--into", "new", "-o", "warm", *flags)
    warm = distributed.load("warm")
    for slot in "exp_avg", "step":
        before = old["optimizer"][f"state.a.weight.{slot}"]
        assert torch.equal(warm["optimizer"][f"state.b.weight.{slot}"], before)
    assert not warm["optimizer"]["state.first.weight.exp_avg"].any()
    assert {value for name, value in warm["optimizer"].items() if name.endswith(".lr")} == {0.25}
    assert (warm["train_state"], warm["config"]) == ({"step": 3}, {"epoch": 0})


def test_state_follows_a_join():
    old, new = trained({"q": 2, "k": 2}, 2, 0.1), trained({"qk": 4}, 0, 0.1)
    distributed.save(old, "old"), distributed.save(new, "new")
    run("graft", "old", "--into", "new", "-o", "warm", "--concat", "model.{q,k}.*", 0, "model.qk.*")
    parts = [old["optimizer"]["state"][f"{name}.weight"]["exp_avg"] for name in "qk"]
    warm = distributed.load("warm")["optimizer"]["state"]["qk.weight"]
    assert torch.equal(warm["exp_avg"], torch.cat(parts))
    assert warm["step"] == 2


def test_row_wise_state_with_dotted_keys_grows_with_its_table():
    def state(rows, value):
        table = torch.full((rows, 4), value)
        slots = {"bags.t.weight": {"t.momentum1": torch.full((rows,), value)}}
        ema = {"bags.t.weight": table}
        return {"model": {"bags.t.weight": table}, "ema": ema, "optim": {"state": slots}}

    distributed.save(state(3, 1.0), "old"), distributed.save(state(5, 0.0), "new")
    name = "optim.state.bags.t.weight.t.momentum1"
    assert listing("old")[name]["variable"] == "model.bags.t.weight"
    run("graft", "old", "--into", "new", "-o", "warm", "--resize", "*.weight")
    assert tg.load("warm")[name].tolist() == [1, 1, 1, 0, 0]


def test_an_optimizer_in_a_folder_of_its_own_goes_by_name():
    """TorchEasyRec saves it so."""
    old, new = trained({"a": 2}, 2, 0.25)["optimizer"], trained({"a": 3}, 0, 0.5)["optimizer"]
    distributed.save(old, "old"), distributed.save(new, "new")
    run("graft", "old", "--into", "new", code=1)
    run("graft", "old", "--into", "new", "-o", "warm", "--resize", "*", "--resume")
    warm = distributed.load("warm")
    moments = old["state"]["a.weight"]["exp_avg"]
    assert torch.equal(
        warm["state"]["a.weight"]["exp_avg"], torch.cat([moments, torch.zeros(1, 3)])
    )
    assert (warm["state"]["a.weight"]["step"], warm["param_groups"][0]["lr"]) == (2, 0.25)


def test_a_new_parameter_keeps_a_setting_that_differs_among_the_old_ones():
    old = trained({"a": 2}, 1, 0.25, flat=True)
    old["optimizer"]["param_groups.a.weight.weight_decay"] = 0.5
    distributed.save(old, "old")
    distributed.save(trained({"a": 2, "b": 4}, 0, 0.5, flat=True), "new")
    words = ["graft", "old", "--into", "new", "--exclude", "b.*", "--resume"]
    run(*words, "-o", "warm")
    warm = distributed.load("warm")["optimizer"]
    assert [warm[f"param_groups.{layer}.weight.weight_decay"] for layer in "ab"] == [0.5, 0]
    old["optimizer"]["param_groups.a.weight.lr"] = 0.125
    shutil.rmtree("old")
    distributed.save(old, "old")
    assert "which 'lr'" in error_of(*words)


def test_a_torch_file_resumes_through_a_converted_target():
    old = trained({"a": 2}, 2, 0.25)
    torch.save(old, "old.pt"), distributed.save(trained({"a": 2}, 0, 0.5), "new")
    assert "convert it to a .pt" in error_of("graft", "old.pt", "--into", "new", "--resume")
    run("convert", "new", "new.pt")
    run("graft", "old.pt", "--into", "new.pt", "--resume", "-o", "warm", "--to", "dcp")
    distributed.assert_same(distributed.load("warm")["optimizer"], old["optimizer"])


def test_weights_alone_leave_the_targets_optimizer():
    new = trained({"a": 2}, 0, 0.5)
    weights = {"a.weight": torch.ones(2, 3), "a.bias": torch.ones(2)}
    save_file(weights, "old.safetensors"), distributed.save(new, "new")
    run("graft", "old.safetensors", "--into", "new", "-o", "warm", "--auto")
    distributed.assert_same(distributed.load("warm"), distributed.load("new") | {"model": weights})


def test_resume_refuses_what_it_cannot_carry():
    new = trained({"a": 2}, 0, 0.5)
    distributed.save(new, "new"), torch.save(new, "new.pt")
    distributed.save(trained({"a": 2}, 1, 0.5, optimizer=torch.optim.Adagrad), "other")
    assert "same kind of optimizer" in error_of("graft", "other", "--into", "new", "--resume")
    assert "convert it to a .pt" in error_of("graft", "new", "--into", "new.pt", "--resume")
    new["optimizer"]["state"] = dict(enumerate(new["optimizer"]["state"].values()))
    distributed.save(new, "numbered")
    new["optimizer"]["state"] = {}
    distributed.save(new, "stateless")
    for source, target in ("numbered", "new"), ("new", "numbered"), ("new", "stateless"):
        assert "get_state_dict" in error_of("graft", source, "--into", target, "--resume")
