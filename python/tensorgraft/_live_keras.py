"""Which variables of a Keras model are its own, and which of their names Keras made up."""

from __future__ import annotations

import re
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
