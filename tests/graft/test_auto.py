"""`graft --auto`, with the frameworks as judges."""

import shlex

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

import tensorgraft as tg
from support.command import run, run_json
from support.matching import write_spec

IMAGES = np.random.default_rng(0).normal(size=(16, 8, 8, 3)).astype("float32")


def trained_in_tensorflow(pool):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((8, 8, 3)),
            layers.Conv2D(8, 3, padding="same", activation="relu"),
            layers.Conv2D(8, 3, padding="same"),
            layers.BatchNormalization(epsilon=1e-5),
            layers.DepthwiseConv2D(3, padding="same"),
            pool(),
            layers.Dense(16, activation="relu"),
            layers.Dense(16, activation="relu"),
            layers.Dense(16, activation="relu"),
            layers.Dense(4),
        ]
    )
    model.compile("adam", "mse")
    model.fit(IMAGES, IMAGES[:, 0, :4, 0], epochs=2, verbose=0)
    return model


def twin(pool, features):
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1)),
        *(nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3, padding=1, groups=8), pool, nn.Flatten()),
        *(nn.Linear(features, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU()),
        *(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4)),
    ).eval()


def assert_same_outputs(model, module):
    with torch.no_grad():
        outputs = module(torch.from_numpy(IMAGES).permute(0, 3, 1, 2)).numpy()
    np.testing.assert_allclose(outputs, model(IMAGES), atol=1e-5)


def by_object(model):
    return tf.train.Checkpoint(model=model).write("tf/ckpt")


def by_name(model):
    names = [w.path for w in model.weights]
    values = [w.numpy() for w in model.weights]
    tf.raw_ops.SaveV2(
        prefix="tf/ckpt", tensor_names=names, shape_and_slices=[""] * len(names), tensors=values
    )
    return "tf/ckpt"


def by_position(model):
    model.save_weights("model.weights.h5")
    with h5py.File("model.weights.h5") as file:
        names = []
        file["layers"].visititems(lambda name, item: names.append(item.name[1:]))
        np.savez("h5.npz", **{n: file[n][()] for n in names if isinstance(file[n], h5py.Dataset)})
    return "h5.npz"


@pytest.mark.parametrize("save", [by_object, by_name, by_position])
def test_a_tensorflow_network_gives_the_same_outputs_in_its_torch_twin(save):
    model = trained_in_tensorflow(keras.layers.GlobalAveragePooling2D)
    source, module = save(model), twin(nn.AdaptiveAvgPool2d(1), 8)
    torch.save(module.state_dict(), "twin.pt")
    flags = ["--into", "twin.pt", "--exclude", "*.num_batches_tracked"]
    run("graft", source, *flags, "--auto", "-o", "auto.pt")
    module.load_state_dict(torch.load("auto.pt"))
    assert_same_outputs(model, module)

    run("match", source, "twin.pt", "-o", "rules")
    run("graft", source, *flags, "--rules", "rules", "-o", "ruled.pt")
    assert run_json("diff", "auto.pt", "ruled.pt")["equal"]


@pytest.mark.parametrize("save", [by_object, by_name])
def test_a_flattened_map_gets_torchs_order_of_channels(save):
    model = trained_in_tensorflow(keras.layers.Flatten)
    module = twin(nn.Identity(), 8 * 8 * 8)
    tg.restore(module, save(model), auto=True, exclude="*.num_batches_tracked")
    assert_same_outputs(model, module)


def small(names):
    return nn.ModuleDict(dict(zip(names, [nn.Linear(8, 8) for _ in names], strict=True)))


def test_restore_takes_auto():
    old, new = small(["fc1", "fc2", "fc3"]), small(["dense0", "dense1", "dense2"])
    assert tg.restore(new, nn.DataParallel(old).state_dict(), auto=True).coverage == 1
    assert torch.equal(new["dense1"].weight, old["fc2"].weight)


def test_match_in_python():
    found = tg.match(small(["fc1", "fc2"]).state_dict(), small(["0", "1"]).state_dict())
    assert found.pairs[0][:3] == ("0.weight", ["fc1.weight"], "copy")
    assert (found.unmatched, found.unused) == ([], [])
    found.save("rules")
    assert list(tg.open(small(["fc1", "fc2"]).state_dict()).rules("rules"))[-1] == "1.bias"
    with pytest.raises(FileExistsError):
        found.save("rules")


def test_a_failed_graft_shows_the_rules_that_fix_it():
    torch.save(small(["fc1", "fc2", "fc3"]).state_dict(), "old.pt")
    torch.save(small(["dense0", "dense1", "dense2"]).state_dict(), "new.pt")
    report = run("graft", "old.pt", "--into", "new.pt", code=1).stdout
    assert "--auto applies" in report
    assert "rename 'fc{i}.*' 'dense{i-1}.*'" in report
    assert run_json("graft", "old.pt", "--into", "new.pt", code=1)["rules"] == [
        "rename 'fc{i}.*' 'dense{i-1}.*'"
    ]


def test_a_grown_vocabulary_is_resized_with_the_fill_that_was_asked_for():
    def model(rows):
        return nn.ModuleDict({"embed": nn.Embedding(rows, 8), "body": small(["a", "b", "c"])})

    old = model(10).state_dict()
    wrapped = {f"net.{n}": t for n, t in old.items()}
    assert tg.graft(wrapped, model(12), auto=True).suggestions == ["--resize embed.weight"]
    plan = tg.graft(wrapped, model(12), auto=True, resize="embed.*", fill="mean")
    assert plan.tensors[0].status == "resized"
    assert plan.coverage < 1
    rows = plan.checkpoint()["embed.weight"].numpy()
    np.testing.assert_allclose(rows[11], old["embed.weight"].mean(0), atol=1e-6)


def test_a_failed_auto_does_not_advise_itself():
    # The values shift two layers and leave one on each side, which shapes alone would pair.
    def vectors(**seeds):
        return {f"{name}.weight": np.random.default_rng(s).random(8) for name, s in seeds.items()}

    np.savez("old.npz", **vectors(fc1=1, fc2=2, fc3=3))
    np.savez("new.npz", **vectors(dense0=4, dense1=1, dense2=2))
    command = ["graft", "old.npz", "--into", "new.npz", "--auto"]
    report = run(*command, code=1).stdout
    assert "--auto applies" not in report
    assert "To settle this" not in report
    assert run_json(*command, code=1)["rules"] == []


def test_the_choices_that_a_failed_auto_offers_settle_it():
    def model(stack, depth):
        shapes = {f"body.{i}.weight": [8 + i, 4] for i in range(12)}
        blocks = (f"{stack}.{i}" for i in range(depth))
        return shapes | {f"{at}.{fc}.weight": [8, 8] for at in blocks for fc in ("fc1", "fc2")}

    write_spec("old", {f"module.{name}": shape for name, shape in model("old", 3).items()})
    write_spec("new", model("new", 2) | {"new.0.gain": [3], "new.1.gain": [3]})
    command = ["graft", "old", "--into", "new", "--auto"]
    choices = run_json(*command, code=1)["choices"]
    flags = shlex.split(" ".join(flag for each in choices for flag in each["options"][0]["flags"]))
    assert run_json(*command, *flags)["ok"]
