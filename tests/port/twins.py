"""Seeded pairs of models that compute one function from weights in different layouts."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from port.twin_networks import ConvNet, FrozenBatchNorm, Recommender, RecurrentNet
from port.twin_parts import ACTIVATIONS, Choices, Norm, Part, Side
from port.twin_transformers import LanguageModel, VisionTransformer
from torch import nn

MODELS = {
    "decoder": LanguageModel,
    "encoder": LanguageModel,
    "vision": VisionTransformer,
    "convolutional": ConvNet,
    "recurrent": RecurrentNet,
    "recommender": Recommender,
}
KINDS = [*MODELS] * 2 + ["decoder"] * 6 + ["encoder"] * 2
NORMS = nn.LayerNorm, nn.RMSNorm, nn.BatchNorm2d, Norm, FrozenBatchNorm


def build(seed, which, weights):
    """Returns the reference or the twin of a seed, holding the named draw of canonical weights."""
    side = Side(Choices(seed), Choices(f"{seed}/{which}"), f"{seed}/{weights}")
    with torch.random.fork_rng(devices=[]):
        model = MODELS[side.design("kind", *KINDS)](side)
    repeated = side.layout("names", "same in each block", "all different") != "all different"
    for i, part in enumerate([m for m in model.modules() if isinstance(m, Part)]):
        part.disguise(random.Random(f"{seed}/{which}/{type(part).__name__ if repeated else i}"))
    return model.eval(), side


@dataclass
class Twins:
    seed: int
    reference: nn.Module
    twin: nn.Module
    inputs: torch.Tensor
    truth: dict[str, torch.Tensor]
    kind: str
    layouts: str
    fault: str | None = None
    undo: Callable[[], None] | None = None

    def fine_tune(self, seed=0):
        """Returns the reference's state dict and the twin's for other canonical weights."""
        sides = "reference", "twin"
        return tuple(build(self.seed, which, f"tuned {seed}")[0].state_dict() for which in sides)

    def repair(self):
        """Loads the truth into the twin, and removes any planted fault."""
        if self.undo:
            self.undo()
        self.fault = self.undo = None
        self.twin.load_state_dict(self.truth)

    @torch.no_grad()
    def error(self):
        """Returns the norm of the difference of the outputs, relative to the reference's."""
        expected = self.reference(self.inputs)
        return float((self.twin(self.inputs) - expected).norm() / expected.norm())


def make_twins(seed):
    reference, left = build(seed, "reference", "trained")
    twin, right = build(seed, "twin", "fresh")
    truth = build(seed, "twin", "trained")[0].state_dict()
    inputs = reference.example(torch.Generator().manual_seed(seed))
    layouts = f"seed {seed}: {left.design}\nreference: {left.layout}\ntwin: {right.layout}"
    return Twins(seed, reference, twin, inputs, truth, left.design["kind"], layouts)


def weight_faults(twin, generator):
    """Yields (kind, state dict key, the faulty value)."""

    def noise(values):
        return torch.randn(values.shape, generator=generator) * values.std()

    for key, values in twin.state_dict().items():
        if not values.is_floating_point():
            continue
        path, _, name = key.rpartition(".")
        owner = twin.get_submodule(path)
        role = {v: k for k, v in getattr(owner, "aliases", {}).items()}.get(name, name)
        yield "scaled", key, values * 1.25
        if role != "running_var":
            yield "noisy", key, values + 0.2 * noise(values)
            yield "initialised again", key, values.mean() + noise(values)
        if values.ndim > 1 and values.shape[0] == values.shape[1] > 3:
            yield "transposed", key, values.transpose(0, 1).clone()
        if "bias" in role:
            yield "lost bias", key, torch.zeros_like(values)
        if role == "weight" and isinstance(owner, NORMS):
            yield "norm off by one", key, values + 1


def code_faults(twin, rng):
    """Yields (kind, dotted name of an attribute, the faulty value)."""
    for path, module in twin.named_modules():
        if isinstance(module, NORMS):
            yield "wrong eps", f"{path}.eps", 0.1
        if hasattr(module, "scale"):
            yield "wrong attention scale", f"{path}.scale", rng.choice([1.0, module.scale**2])
        if old := getattr(module, "activation", None):
            new = rng.choice(
                [f for f, cls in ACTIVATIONS.items() if old is not f and type(old) is not cls]
            )
            name = module.aliases.get("activation", "activation")
            new = ACTIVATIONS[new]().eval() if isinstance(old, nn.Module) else new
            yield "other activation", f"{path}.{name}", new


def plant(twins, key, value):
    """Plants a fault, and returns the names of the modules that own it."""
    twin = twins.twin
    tensors = twin.state_dict(keep_vars=True)
    path, _, name = key.rpartition(".")
    if key in tensors:
        tensors[key].detach().copy_(value)
        owners = {k.rpartition(".")[0] for k, tensor in tensors.items() if tensor is tensors[key]}
        # nn.MultiheadAttention uses the tensors of its out_proj, but never calls it.
        return owners | {path.removesuffix(".out_proj")}
    owner = twin.get_submodule(path)
    old = getattr(owner, name)
    setattr(owner, name, value)
    twins.undo = lambda: setattr(owner, name, old)
    return {path, key} if isinstance(value, nn.Module) else {path}


def plant_fault(twins, seed):
    """Makes the twin right but for one fault that shows in its output, described in `twins.fault`.

    Returns the names of the twin's modules that count as the fault's layer.
    """
    rng = random.Random(f"{twins.seed}/fault/{seed}")
    generator = torch.Generator().manual_seed(rng.getrandbits(62))
    twins.repair()
    faults = {}
    for kind, *fault in [*weight_faults(twins.twin, generator), *code_faults(twins.twin, rng)]:
        faults.setdefault(kind, []).append(fault)
    for _ in range(100):
        kind = rng.choice(list(faults))
        key, value = rng.choice(faults[kind])
        layers = plant(twins, key, value)
        if twins.error() > 2e-3:  # Some faults change nothing, such as one in the bias of the keys.
            twins.fault = f"{kind}: {key}"
            return layers
        twins.repair()
    raise AssertionError(f"No fault changes the output.\n{twins.layouts}")
