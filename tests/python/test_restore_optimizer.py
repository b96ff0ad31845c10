"""`restore(optimizer=)`. The judge is the run that was never interrupted."""

import copy
import functools

import numpy as np
import pytest
import torch
from torch import nn, optim

import tensorgraft as tg
from support.disk import flip_bit
from support.tiny_models import llama

IDS = torch.tensor([[1, 4, 2], [0, 3, 5]])
RENAME = [("rename-prefix", "model.body.", "model.encoder.")]


class Net(nn.Module):
    """Its layers have one shape, so that a state in the wrong place raises nothing."""

    def __init__(self, body="body", tokens=6, frozen=()):
        super().__init__()
        self.emb = nn.Embedding(tokens, 4)
        self.body_name = body
        self.add_module(body, nn.ModuleList(nn.Linear(4, 4) for _ in range(11)))
        self.head = nn.Linear(4, 4)
        for number in frozen:
            getattr(self, body)[number].requires_grad_(False)

    def forward(self, ids):
        x = self.emb(ids)
        for layer in getattr(self, self.body_name):
            x = x + layer(x).tanh()
        return self.head(x)


def train(model, optimizer, steps=3):
    for _ in range(steps):
        optimizer.zero_grad()
        model(IDS).square().mean().backward()
        optimizer.step()
    return model(IDS).detach()


def interrupted(model, optimizer, **others):
    """Saves the run after some steps, and returns the output after some more."""
    train(model, optimizer)
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()} | others, "a.pt")
    return train(model, optimizer)


def by_decay(parameters):
    matrices = [p for p in parameters if p.ndim > 1]
    return [{"params": matrices}, {"params": [p for p in parameters if p.ndim == 1], "lr": 0.003}]


GROUPS = {
    "all": lambda model: model.parameters(),
    "named": lambda model: model.named_parameters(),
    "trainable": lambda model: [p for p in model.parameters() if p.requires_grad],
    "by decay": lambda model: by_decay([p for p in model.parameters() if p.requires_grad]),
    "sorted": lambda model: by_decay([p for _, p in sorted(model.named_parameters())]),
    "reversed": lambda model: list(model.parameters())[::-1],
}


@pytest.mark.parametrize("groups", GROUPS.values(), ids=GROUPS)
@pytest.mark.parametrize("frozen", [(), (0, 5)])
def test_training_goes_on_through_a_rename(groups, frozen):
    old, new = Net(frozen=frozen), Net("top", frozen=frozen)
    expected = interrupted(old, optim.AdamW(groups(old), 0.01, (0.8, 0.9)), epoch=3)
    optimizer = optim.AdamW(groups(new))
    edits = [("rename-prefix", "model.body.", "model.top.")]
    report = tg.restore(new, "a.pt", optimizer=optimizer, edits=edits)
    assert "epoch" not in str(report)
    assert optimizer.param_groups[0]["betas"] == (0.8, 0.9)
    assert torch.equal(train(new, optimizer), expected)


@pytest.mark.parametrize(
    "kind",
    [
        optim.SGD,
        functools.partial(optim.SGD, momentum=0.9),
        functools.partial(optim.Adam, amsgrad=True, lr=torch.tensor(0.01)),
        functools.partial(optim.RMSprop, lr=np.float64(0.001)),
        optim.Adagrad,
        optim.NAdam,
        optim.Adafactor,
    ],
)
@pytest.mark.parametrize("has_stepped", [False, True])
def test_each_kind_of_optimizer_needs_no_option(kind, has_stepped):
    old, new = Net(), Net()
    expected = interrupted(old, kind(old.named_parameters()))
    optimizer = kind(new.parameters())
    train(new, optimizer, has_stepped)
    tg.restore(new, "a.pt", optimizer=optimizer)
    assert torch.equal(train(new, optimizer), expected)


def test_a_step_that_is_no_tensor_comes_too():
    old, new = (nn.Embedding(6, 2, sparse=True) for _ in range(2))
    expected = interrupted(old, optim.SparseAdam(old.parameters()))
    optimizer = optim.SparseAdam(new.parameters())
    tg.restore(new, "a.pt", optimizer=optimizer)
    assert torch.equal(train(new, optimizer), expected)


@pytest.mark.parametrize(
    "names",
    [
        {"edits": RENAME},
        {"edits": [("root", "model"), ("rename-prefix", "body.", "encoder.")]},
        {"edits": [("rename-prefix", "body.", "encoder.")]},
        {"auto": True},
    ],
)
def test_the_state_follows_a_resize(names):
    old, new = Net(), Net("encoder", tokens=9)
    expected = interrupted(old, optim.Adam(old.parameters()))
    optimizer = optim.Adam(new.parameters())
    tg.restore(new, "a.pt", optimizer=optimizer, resize="emb.*", **names)
    assert not optimizer.state[new.emb.weight]["exp_avg"][6:].any()
    assert torch.equal(train(new, optimizer), expected)


def test_the_state_follows_a_transpose_and_an_excluded_weight_starts_afresh():
    old, new = Net(), Net()
    saved = optim.Adam(old.named_parameters())
    interrupted(old, saved)
    optimizer = optim.Adam(new.parameters())
    edits = [("transpose", "model.body.2.weight")]
    tg.restore(new, "a.pt", optimizer=optimizer, exclude="head.*", edits=edits)
    moment = torch.load("a.pt")["optimizer"]["state"][5]["exp_avg"]
    assert torch.equal(optimizer.state[new.body[2].weight]["exp_avg"], moment.T)
    assert new.head.weight not in optimizer.state


def test_an_optimizer_follows_its_parameters_off_the_meta_device():
    old = Net()
    expected = interrupted(old, optim.Adam(old.parameters()))
    with torch.device("meta"):
        new = Net()
    optimizer = optim.Adam(new.parameters())
    tg.restore(new, "a.pt", optimizer=optimizer)
    assert torch.equal(train(new, optimizer), expected)


def test_a_tied_language_model():
    old, new = (llama(name, tie_word_embeddings=True) for name in ("old", "new"))
    for model in (old, new):
        model.register_forward_hook(lambda _, __, output: output.logits)
    expected = interrupted(old, optim.AdamW(GROUPS["by decay"](old)))
    optimizer = optim.AdamW(GROUPS["by decay"](new))
    tg.restore(new, "a.pt", optimizer=optimizer)
    assert torch.equal(train(new, optimizer), expected)


def test_of_several_optimizers_each_goes_by_its_key():
    def optimizers(model):
        return {
            "body": optim.Adam(model.body.parameters()),
            "rest": optim.SGD([*model.emb.parameters(), *model.head.parameters()], momentum=0.9),
        }

    old, new = Net(), Net()
    saved, live = optimizers(old), optimizers(new)
    for optimizer in saved.values():
        train(old, optimizer)
    torch.save({"model": old.state_dict()} | {k: v.state_dict() for k, v in saved.items()}, "a.pt")
    with pytest.raises(tg.InvalidArgumentError, match="'body', 'rest'"):
        tg.restore(new, "a.pt", optimizer=live["body"])
    tg.restore(new, "a.pt", optimizer=live)
    for key in saved:
        assert torch.equal(train(new, live[key]), train(old, saved[key]))


def test_a_lightning_checkpoint():
    old, new = Net(), Net()
    saved, optimizer = optim.Adam(old.parameters()), optim.Adam(new.parameters())
    train(old, saved)
    torch.save({"state_dict": old.state_dict(), "optimizer_states": [saved.state_dict()]}, "a.ckpt")
    tg.restore(new, "a.ckpt", optimizer=optimizer)
    assert torch.equal(train(new, optimizer), train(old, saved))


def test_a_failure_changes_neither_the_model_nor_the_optimizer():
    old, new = Net(), Net()
    interrupted(old, optim.Adam(old.parameters()))
    optimizer = optim.Adam(new.parameters())
    train(new, optimizer)
    before = copy.deepcopy([new.state_dict(), optimizer.state_dict()["state"]])
    tg.save(old, "weights", to="tf")
    llama("trainer")
    torch.save(optimizer.state_dict(), "trainer/optimizer.pt")
    for source, given, cause in [
        (old, optimizer, "no optimizer"),
        ("weights", optimizer, "no optimizer"),
        ("trainer", optimizer, "Trainer"),
        ("a.pt", optim.SGD(new.parameters()), "same kind"),
        ("a.pt", optim.Adam(GROUPS["by decay"](new)), "same parameter groups"),
        ("a.pt", optim.Adam(list(new.parameters())[:2:-1]), "cannot tell"),
        ("a.pt", optim.Adam(old.parameters()), "not the model's"),
    ]:
        with pytest.raises(tg.Error, match=cause):
            tg.restore(new, source, optimizer=given)
    moment = torch.load("a.pt")["optimizer"]["state"][3]["exp_avg"].numpy().tobytes()
    with open("a.pt", "rb") as file:
        flip_bit("a.pt", file.read().index(moment))
    with pytest.raises(tg.DataLossError):
        tg.restore(new, "a.pt", optimizer=optimizer)
    after = [new.state_dict(), optimizer.state_dict()["state"]]
    torch.testing.assert_close(after, before, atol=0, rtol=0)
