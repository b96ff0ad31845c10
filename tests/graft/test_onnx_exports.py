"""Grafts between torch and what it exports, with ONNX Runtime as the judge."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from support.command import run, run_json
from support.grafting import checks_of, follow_advice, option

pytestmark = pytest.mark.filterwarnings("ignore")
each_exporter = pytest.mark.parametrize("dynamo", [False, True], ids=["script", "dynamo"])

IDS = torch.arange(6).reshape(2, 3)


class Block(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.norm = nn.LayerNorm(4)
        self.mix = nn.Linear(4, 4, bias=False)
        self.mlp = nn.Sequential(nn.Linear(4, hidden), nn.Tanh(), nn.Linear(hidden, 4))

    def forward(self, x):
        return x + self.mlp(self.mix(self.norm(x))) * 0.5


class Encoder(nn.Module):
    """While it is fresh its norms are equal, so the exporters store only one of them."""

    def __init__(self, hidden=4):
        super().__init__()
        self.embed = nn.Embedding(9, 4)
        self.blocks = nn.ModuleList(Block(hidden) for _ in range(2))
        self.head = nn.Linear(4, 4)

    def forward(self, ids):
        x = self.embed(ids)
        for block in [*self.blocks, self.blocks[0]]:
            x = block(x)
        return self.head(x.reshape(-1, 4))


def trained(model):
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.1, 1)
    return model.eval()


def export(model, path, dynamo, inputs=IDS):
    torch.onnx.export(model.eval(), (inputs,), path, dynamo=dynamo, verbose=False)


def assert_runs_as(path, model, inputs=IDS):
    onnx.checker.check_model(path)
    session = onnxruntime.InferenceSession(path)
    (found,) = session.run(None, {session.get_inputs()[0].name: inputs.numpy()})
    np.testing.assert_allclose(found, model(inputs).detach(), rtol=1e-4, atol=1e-5)


@each_exporter
def test_out_of_onnx_and_into_it(dynamo):
    old, new = trained(Encoder()), Encoder()
    export(old, "old.onnx", dynamo)
    export(new, "new.onnx", dynamo)
    torch.save(old.state_dict(), "old.pt")
    torch.save(new.state_dict(), "new.pt")
    torch.save({f"model.{k}": v for k, v in old.state_dict().items()}, "wrapped.pt")
    for flags in [[], ["--auto"]]:
        run("graft", "old.onnx", "--into", "new.pt", "-o", "out.pt", "--force", *flags)
        torch.testing.assert_close(torch.load("out.pt"), old.state_dict(), rtol=0, atol=0)
        for source in ["old.pt", "old.onnx"]:
            run("graft", source, "--into", "new.onnx", "-o", "out.onnx", "--force", *flags)
            assert_runs_as("out.onnx", old)
    follow_advice("wrapped.pt", "new.onnx", "advised.onnx")
    assert_runs_as("advised.onnx", old)
    follow_advice("old.onnx", "wrapped.pt", "advised.pt")
    torch.testing.assert_close(torch.load("advised.pt"), torch.load("wrapped.pt"), rtol=0, atol=0)

    # Weights that were merged for being equal all come out again, also through another format.
    run("convert", "new.onnx", "new.safetensors")
    for source in ["new.onnx", "new.safetensors"]:
        run("graft", source, "--into", "old.pt", "-o", "fresh.pt", "--force")
        torch.testing.assert_close(torch.load("fresh.pt"), new.state_dict(), rtol=0, atol=0)


def test_from_one_exporter_into_a_wider_model_of_the_other():
    old = trained(Encoder(5))
    export(old, "old.onnx", False)
    export(Encoder(7), "new.onnx", True)
    follow_advice("old.onnx", "new.onnx", "out.onnx", choose=option("--resize"))
    assert_runs_as("out.onnx", old)


def test_the_numbers_of_the_new_graph_stay():
    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x).reshape(self.shape) * self.factor

    old, new, x = Scaled(4, 4), Scaled(4, 4), torch.ones(2, 4)
    old.shape, old.factor, new.shape, new.factor = (4, 2), 2.0, (1, 8), 3.0
    new.load_state_dict(old.state_dict())
    for dynamo in [False, True]:
        export(old, "old.onnx", dynamo, x)
        export(new, "new.onnx", dynamo, x)
        assert (
            run_json("graft", "old.onnx", "--into", "new.onnx", "-o", "out.onnx", "--force")[
                "coverage"
            ]
            == 1
        )
        assert_runs_as("out.onnx", new, x)


def test_a_square_matrix_that_is_only_renamed_is_a_check():
    old = trained(nn.Sequential(nn.Linear(4, 4)))
    export(old, "old.onnx", False, torch.ones(1, 2, 4))
    torch.save(nn.Linear(4, 4).state_dict(), "new.pt")
    flags = ["--sub", "onnx::.*", "weight", "--move", "0.bias", "bias"]
    assert checks_of("old.onnx", "new.pt", *flags) == {"layout": ["weight"]}
    follow_advice("old.onnx", "new.pt", "out.pt", *flags, choose=option("--transpose"))
    torch.testing.assert_close(torch.load("out.pt"), old[0].state_dict())


@each_exporter
def test_a_folded_batch_norm_is_a_check(dynamo):
    def network():
        return nn.Sequential(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3), nn.Conv1d(3, 2, 1))

    old, x = trained(network()), torch.ones(1, 2, 4)
    export(old, "old.onnx", dynamo, x)
    export(network(), "new.onnx", dynamo, x)
    torch.save(old.state_dict(), "old.pt")
    assert "0.weight" in checks_of("old.onnx", "old.pt", "--partial")["folded"]
    assert "folded" in checks_of("old.pt", "new.onnx")
    run("graft", "old.onnx", "--into", "new.onnx", "-o", "out.onnx")
    assert_runs_as("out.onnx", old, x)


def test_a_bias_that_the_exporter_dropped_is_a_check():
    old, new = nn.Sequential(nn.Linear(4, 4)), nn.Sequential(nn.Linear(4, 4))
    nn.init.zeros_(new[0].bias)
    export(new, "new.onnx", True, torch.ones(2, 4))
    torch.save(old.state_dict(), "old.pt")
    assert checks_of("old.pt", "new.onnx") == {"unused": ["0.bias"]}


class Scales(nn.Module):
    """Fresh, its two scales are equal."""

    def __init__(self):
        super().__init__()
        self.first, self.second = (
            nn.Parameter(torch.full((4,), 0.5)),
            nn.Parameter(torch.full((4,), 0.5)),
        )

    def forward(self, x):
        return (x * self.first).tanh() * self.second


def test_weights_that_were_merged_without_a_trace_are_a_check():
    export(Scales(), "new.onnx", True, torch.ones(2, 4))
    torch.save(trained(Scales()).state_dict(), "old.pt")
    assert checks_of("old.pt", "new.onnx") == {"unused": ["second"]}


@each_exporter
def test_what_was_computed_from_a_weight_is_never_taken_for_it(dynamo):
    class Offset(nn.Linear):
        def forward(self, x):
            return nn.functional.linear(x, self.weight) * (1 + self.bias)

    export(nn.Sequential(Offset(4, 4)), "new.onnx", dynamo, torch.ones(2, 4))
    torch.save(nn.Sequential(Offset(4, 4)).state_dict(), "old.pt")
    for flags in [[], ["--auto"]]:
        report = run_json("graft", "old.pt", "--into", "new.onnx", *flags, code=1)
        assert not any("--exclude" in flag for flag in report["suggestions"])
        assert any("exporter" in choice["question"] for choice in report["choices"])


@each_exporter
def test_a_buffer_of_indices_is_no_literal(dynamo):
    class Shuffled(nn.Linear):
        def __init__(self, order):
            super().__init__(4, 4)
            self.register_buffer("order", torch.tensor(order))

        def forward(self, x):
            return super().forward(x)[:, self.order]

    old, x = Shuffled([2, 0, 3, 1]), torch.ones(2, 4)
    export(old, "old.onnx", dynamo, x)
    export(Shuffled([1, 3, 0, 2]), "new.onnx", dynamo, x)
    run("graft", "old.onnx", "--into", "new.onnx", "-o", "out.onnx")
    assert_runs_as("out.onnx", old, x)
