"""After --resume, torch trains a changed model just as it would have trained the old one."""

import shlex
from pathlib import Path

import pytest
import torch
from torch import nn

import tensorgraft as tg
from support.command import error_of, run, run_json

TOKENS = torch.tensor([0, 1, 2, 3, 4, 2])
RENAME = "--rename-prefix model.body. model.encoder. --resize model.emb.weight"


class Net(nn.Module):
    """Has layers of equal shapes, and buffers. The new one lists them in another order."""

    def __init__(self, new=False):
        super().__init__()
        body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 4))
        layers = [("emb", nn.Embedding(7 if new else 5, 4)), ("encoder" if new else "body", body)]
        layers.append(("head", nn.Linear(4, 4)))
        self.steps = [layer for _, layer in layers]
        for name, layer in reversed(layers) if new else layers:
            self.add_module(name, layer)

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return x


def by_decay(model):
    parameters = list(model.parameters())
    return [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in parameters if p.ndim < 2], "weight_decay": 0.0},
    ]


OPTIMIZERS = {
    "adam": lambda model: torch.optim.Adam(model.parameters(), 0.05),
    "named": lambda model: torch.optim.Adam(sorted(model.named_parameters(), key=lambda p: p[0])),
    "groups": lambda model: torch.optim.AdamW(by_decay(model), 0.05),
    "momentum": lambda model: torch.optim.SGD(model.parameters(), 0.05, momentum=0.9),
    "stateless": lambda model: torch.optim.SGD(model.parameters(), 0.05),
    "adagrad": lambda model: torch.optim.Adagrad(model.parameters(), initial_accumulator_value=0.1),
    "tensor lr": lambda model: torch.optim.Adam(model.parameters(), torch.tensor(0.05)),
}


class Run:
    def __init__(self, model, optimizer="adam"):
        self.model = model
        self.optimizer = OPTIMIZERS.get(optimizer, optimizer)(model)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 2, 0.5)

    def train(self, steps, tokens=TOKENS):
        for _ in range(steps):
            self.optimizer.zero_grad()
            (self.model(tokens) - 1).square().mean().backward()
            self.optimizer.step()
            self.scheduler.step()
        return self

    def save(self, path, **others):
        parts = {name: part.state_dict() for name, part in vars(self).items()}
        torch.save(parts | others, path)
        return self

    def load(self, path):
        saved = torch.load(path)
        for name, part in vars(self).items():
            part.load_state_dict(saved.pop(name))
        return saved


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def words(flags):
    return ["graft", "old.pt", "--into", "new.pt", "-o", "out.pt", "--resume", *shlex.split(flags)]


def assert_trains_alike(old, new, tokens=TOKENS):
    expected = old.train(3).model(TOKENS)
    torch.testing.assert_close(new.train(3, tokens).model(tokens), expected)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("target_steps", [0, 1])
def test_training_goes_on_after_a_rename_and_a_grown_table(optimizer, target_steps):
    old = Run(Net(), optimizer).train(3)
    old.save("old.pt", epoch=3, best_loss=0.5, config={"rows": 5}, max_steps=10)
    new = Run(Net(new=True), optimizer).train(target_steps)
    new.save("new.pt", epoch=0, config={"rows": 7}, max_steps=20)
    assert run_json(*words(RENAME))["unused"] == []
    others = new.load("out.pt")
    assert others == {"epoch": 3, "best_loss": 0.5, "config": {"rows": 7}, "max_steps": 20}
    assert_trains_alike(old, new)


def test_state_moves_with_tokens_from_python():
    old = Run(Net()).train(3).save("old.pt")
    new = Run(Net(new=True)).save("new.pt")
    Path("a").write_text("\n".join("abcde"))
    Path("b").write_text("\n".join("xedcbya"))
    edits, vocab = [("move", "model.body", "model.encoder")], {"*emb.weight": ("a", "b")}
    plan = tg.graft("old.pt", "new.pt", edits=edits, vocab=vocab, resume=True)
    plan.save("out.pt")
    new.load("out.pt")
    assert_trains_alike(old, new, torch.tensor([6, 4, 3, 2, 1])[TOKENS])
    plan.checkpoint().drop_optimizer().save("light.pt")
    assert list(torch.load("light.pt")) == ["model", "scheduler"]


class Fused(nn.Module):
    def __init__(self, parts):
        super().__init__()
        self.emb = nn.Embedding(5, 4)
        self.parts = nn.ModuleDict({name: nn.Linear(4, 6 // len(parts)) for name in parts})

    def forward(self, x):
        return torch.cat([part(self.emb(x)) for part in self.parts.values()], 1)


@pytest.mark.parametrize(
    ("before", "after", "rule"),
    [
        (["qkv"], "qkv", "--split *.qkv.* 0 *.{q,k,v}.*"),
        ("qkv", ["qkv"], "--concat *.{q,k,v}.* 0 *.qkv.*"),
    ],
)
def test_state_follows_edits_of_shapes(before, after, rule):
    old = Run(Fused(before), "groups").train(3).save("old.pt")
    new = Run(Fused(after), "groups").save("new.pt")
    run(*words(f"{rule} --accept optimizer"))
    new.load("out.pt")
    assert_trains_alike(old, new)


@pytest.mark.parametrize("optimizer", ["adam", "groups"])
def test_a_new_layer_starts_afresh(optimizer):
    old = Run(Net(), optimizer).train(3).save("old.pt")
    model = Net(new=True)
    model.head.add_module("extra", nn.Linear(4, 4))
    new = Run(model, optimizer).save("new.pt")
    assert (
        "afresh on 'model.head.extra.weight'" in run(*words(f"{RENAME} --exclude *extra*")).stdout
    )
    new.load("out.pt")
    assert model.head.extra.weight not in new.optimizer.state
    assert_trains_alike(old, new)


def test_tied_weights_an_average_and_lightnings_layout():
    def tied():
        model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 4), nn.Linear(4, 5))
        model[2].weight = model[0].weight
        return model

    def save(each, path, step):
        saved = {
            "global_step": step,
            "ema": {name: value.clone() for name, value in each.model.state_dict().items()},
            "state_dict": each.model.state_dict(),
            "optimizer_states": [each.optimizer.state_dict()],
            "lr_schedulers": [each.scheduler.state_dict()],
        }
        torch.save(saved, path)

    old, new = Run(tied()).train(3), Run(tied())
    save(old, "old.pt", 3)
    save(new, "new.pt", 0)
    run(*words(""))
    saved = torch.load("out.pt")
    new.model.load_state_dict(saved["state_dict"])
    new.optimizer.load_state_dict(saved["optimizer_states"][0])
    new.scheduler.load_state_dict(saved["lr_schedulers"][0])
    assert saved["global_step"] == 3
    assert_trains_alike(old, new)


def without(part):
    def make(model):
        return torch.optim.Adam(p for name, p in model.named_parameters() if part not in name)

    return make


def test_a_frozen_layer_whose_shape_tells_which():
    old = Run(Net(), without("emb")).train(3).save("old.pt")
    new = Run(Net(new=True), without("emb")).save("new.pt")
    run(*words(RENAME))
    new.load("out.pt")
    assert_trains_alike(old, new)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (without("head"), without("head"), "fits several weights of shape [4"),
        ("adam", without("head"), "has 7 parameters, but 9 of the weights"),
        (
            lambda m: torch.optim.Adam(list(m.parameters())[::-1]),
            "adam",
            "not those of the weights",
        ),
        ("adam", "momentum", "same kind of optimizer"),
        ("adam", "groups", "same parameter groups"),
    ],
)
def test_an_uncertain_link_is_refused(old, new, message):
    Run(Net(), old).train(1).save("old.pt")
    Run(Net(new=True), new).save("new.pt")
    assert message in error_of(*words(RENAME))
    assert not Path("out.pt").exists()


def test_the_remains_of_a_state_are_refused():
    Run(Net()).save("new.pt").train(2).save("old.pt")
    saved = torch.load("old.pt")
    saved["optimizer"]["state"] = {0: {"step": saved["optimizer"]["state"][0]["step"]}}
    torch.save(saved, "old.pt")
    assert "has only its step" in error_of(*words(""))


def test_a_target_without_an_optimizer_is_refused():
    Run(Net()).train(1).save("old.pt")
    torch.save({"model": Net().state_dict()}, "new.pt")
    assert "no optimizer beside the model in the target" in error_of(*words(""))


def test_groups_are_paired_by_their_members_or_refused():
    def grouped(named, order):
        def make(model):
            items = [(n, p) if named else p for n, p in model.named_parameters()]
            ranks = [p.ndim > 1 for p in model.parameters()]
            groups = [
                {"params": [i for i, r in zip(items, ranks, strict=True) if r == decays]}
                | {"weight_decay": 0.1 * decays}
                for decays in order
            ]
            return torch.optim.AdamW(groups, 0.05)

        return make

    def model():
        return nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 4), nn.LayerNorm(4, bias=False))

    old = Run(model(), grouped(True, [True, False])).train(3).save("old.pt")
    new = Run(model(), grouped(True, [False, True])).save("new.pt")
    run(*words(""))
    new.load("out.pt")
    assert_trains_alike(old, new)

    Run(model(), grouped(False, [True, False])).train(3).save("old.pt")
    Run(model(), grouped(False, [False, True])).save("new.pt")
    assert "weight decay on one side only" in error_of(*words("--force"))


def test_a_new_layer_that_may_have_taken_a_frozen_one_s_place_is_refused():
    def top_two(depth):
        model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 4))
        model.extend(nn.Linear(4 + i, 5 + i) for i in range(depth))
        return Run(model, lambda _: torch.optim.Adam(model[-2:].parameters()))

    top_two(2).train(3).save("old.pt")
    top_two(3).save("new.pt")
    assert "'model.4.weight' is new" in error_of(*words("--partial"))


def test_adam_does_not_resume_as_adamw():
    Run(Net()).train(1).save("old.pt")
    Run(Net(), lambda model: torch.optim.AdamW(model.parameters())).save("new.pt")
    assert "same kind of optimizer" in error_of(*words(""))


def test_counters_come_from_the_source_and_settings_from_the_target():
    def others(n):
        counters = {"iter_num": n, "num_updates": n, "best_eval_loss": n, "meta": {"iter": n}}
        return counters, {"num_iters": n, "decay_steps": n, "lr_step": n}

    Run(Net()).train(1).save("old.pt", **others(7)[0], **others(7)[1])
    new = Run(Net()).save("new.pt", **others(0)[0], **others(0)[1])
    run(*words(""))
    assert new.load("out.pt") == others(7)[0] | others(0)[1]


def test_weights_of_one_shape_that_are_treated_differently_need_names():
    for optimizer, kinds in ("adam", ["optimizer"]), ("named", []):
        Run(Net(), optimizer).train(3).save("old.pt"), Run(Net(), optimizer).save("new.pt")
        report = run_json(*words("--exclude *head* --dry-run"), code=len(kinds))
        assert [check["kind"] for check in report["checks"]] == kinds
