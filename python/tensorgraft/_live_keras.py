"""What a Keras model shows of itself: its own variables, its made-up names and its graph."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tensorgraft.errors import InvalidArgumentError


def variables_of(model: Any, *, random_state: bool) -> list[Any]:
    """The weights, without those of metrics, and optionally the seeds of layers such as dropout."""
    # A model that has never been called is whole if its layers were built one by one.
    is_built = model.built or all(layer.built for layer in model._flatten_layers(False))
    if not (is_built and model.weights):
        raise InvalidArgumentError(
            f"the Keras model {model.name!r} has not made its weights yet. Call it on a batch first"
        )
    of_metrics = {id(variable) for metric in model.metrics for variable in metric.variables}
    variables = model.variables if random_state else model.weights
    return [variable for variable in variables if id(variable) not in of_metrics]


def automatic_names(model: Any) -> list[str]:
    """The names, such as "dense", that Keras took from a class and numbers as it makes layers."""
    names = {"variable"}
    for layer in model._flatten_layers():
        stem = re.sub(r"_\d+$", "", layer.name)
        # Bidirectional puts a word before the name of the layer that it wraps.
        letters = re.sub(r"^(forward|backward)_|_", "", stem)
        if letters == type(layer).__name__.replace("_", "").lower():
            names.add(stem)
    return sorted(names)


def config_of(model: Any) -> str | None:
    """As a `.keras` file has it. None if the model or one of its layers cannot give one."""
    try:
        return str(model.to_json())
    except (AttributeError, NotImplementedError, TypeError, ValueError):
        return None


def layers_of(
    holder: Any, names: Mapping[int, str], scope: str = ""
) -> Iterator[tuple[str, tuple[list[str], str | None]]]:
    """Each layer's path, the names of its own weights, and a lookup's tokens.

    `names` has the name of each variable by its `id`.
    """
    for layer in holder._flatten_layers(include_self=False, recursive=False):
        held = list(layers_of(layer, names, f"{scope}{layer.name}/"))
        taken = {name for _, (weights, _) in held for name in weights}
        own = [names[id(each)] for each in layer.weights if id(each) in names]
        tokens = (
            "\n".join(map(str, layer.get_vocabulary()))
            if hasattr(layer, "get_vocabulary")
            else None
        )
        yield scope + layer.name, ([name for name in own if name not in taken], tokens)
        yield from held
