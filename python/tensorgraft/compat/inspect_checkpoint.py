"""`python -m tensorgraft.compat.inspect_checkpoint`: the flags and output of TensorFlow's tool."""

from __future__ import annotations

import argparse
import math
import re
import sys
from typing import Any

import numpy as np

from tensorgraft.compat.tensorflow import CheckpointReader, errors

USAGE = (
    "Usage: inspect_checkpoint --file_name=checkpoint_file_name [--tensor_name=tensor_to_print] "
    "[--all_tensors] [--all_tensor_names] [--count_exclude_pattern] [--printoptions]"
)


def _print_tensors(reader: CheckpointReader, names: list[str], with_values: bool) -> None:
    shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
    for name in names:
        print(f"tensor: {name} ({dtypes[name].name}) {shapes[name]}")
        if with_values:
            is_variant = dtypes[name].name == "variant"
            print("<not convertible to a numpy dtype>" if is_variant else reader.get_tensor(name))


def _print_total(reader: CheckpointReader, pattern: str) -> None:
    sizes = {name: math.prod(shape) for name, shape in reader.get_variable_to_shape_map().items()}
    if pattern:
        excluded = [sizes.pop(name) for name in list(sizes) if re.search(pattern, name)]
        counts = f"{len(excluded)} tensors ({sum(excluded)} params)"
        print(f"# Excluding {counts} that match {pattern} when counting.")
    print(f"# Total number of params: {sum(sizes.values())}")


def print_tensors_in_checkpoint_file(
    file_name: str,
    tensor_name: str | None,
    all_tensors: bool,
    all_tensor_names: bool = False,
    count_exclude_pattern: str = "",
) -> None:
    """Prints a listing, one tensor or all of them. As in TensorFlow, errors are printed too."""
    try:
        reader = CheckpointReader(file_name)
        if all_tensors or all_tensor_names:
            _print_tensors(reader, sorted(reader.get_variable_to_shape_map()), all_tensors)
        elif not tensor_name:
            print(reader.debug_string().decode(errors="ignore"))
        elif reader.has_tensor(tensor_name):
            _print_tensors(reader, [tensor_name], with_values=True)
        else:
            print(f"Tensor {tensor_name} not found in checkpoint")
            return
        _print_total(reader, count_exclude_pattern)
    except (errors.OpError, re.error) as error:
        print(error)


def _is_true(word: str) -> bool:
    return word.lower() == "true"


def _print_option(text: str) -> tuple[str, Any]:
    name, has_value, value = text.partition("=")
    current = dict(np.get_printoptions()).get(name)
    if not has_value or current is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a NumPy print option in the form k=v")
    if isinstance(current, bool):
        return name, value.lower() in ("true", "t", "1")
    kind: Any = type(current)
    return name, kind(value)


def main() -> None:
    parser = argparse.ArgumentParser(prog="inspect_checkpoint", description=__doc__)
    parser.add_argument("--file_name", default="", help="the checkpoint")
    parser.add_argument("--tensor_name", default="", help="print this tensor")
    parser.add_argument(
        "--count_exclude_pattern", default="", help="leave matches out of the total"
    )
    for flag, what in [("--all_tensors", "names and values"), ("--all_tensor_names", "names")]:
        parser.add_argument(
            flag, nargs="?", const=True, default=False, type=_is_true, help=f"print all {what}"
        )
    parser.add_argument(
        "--printoptions", nargs="*", default=[], type=_print_option, help="k=v, for NumPy"
    )
    flags, _ = parser.parse_known_args()
    if not flags.file_name:
        print(USAGE)
        sys.exit(1)
    np.set_printoptions(**dict(flags.printoptions))
    print_tensors_in_checkpoint_file(
        flags.file_name,
        flags.tensor_name,
        flags.all_tensors,
        flags.all_tensor_names,
        flags.count_exclude_pattern,
    )


if __name__ == "__main__":
    main()
