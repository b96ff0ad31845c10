"""What people run today. Each function imports only its own framework."""


def tensorflow_list(prefix: str) -> None:
    import tensorflow as tf

    for name, shape in tf.train.list_variables(prefix):
        print(name, shape)


def tensorflow_rename(source: str, output: str, old: str, new: str) -> None:
    """Straight from the reader to the save op, which is faster than going through variables."""
    import tensorflow as tf

    reader = tf.train.load_checkpoint(source)
    names = sorted(reader.get_variable_to_shape_map())
    tf.raw_ops.SaveV2(
        prefix=output,
        tensor_names=[new + name[len(old) :] if name.startswith(old) else name for name in names],
        shape_and_slices=[""] * len(names),
        tensors=[reader.get_tensor(name) for name in names],
    )


def torch_to_safetensors(source: str, output: str) -> None:
    import torch
    from safetensors.torch import save_file

    tensors = torch.load(source, weights_only=True, mmap=True)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, output)


def tensorflow_to_redis(prefix: str, host: str, port: str) -> None:
    import redis
    import tensorflow as tf

    table = tf.train.load_variable(prefix, "input_layer/user_id_embedding/embedding_weights")
    db = redis.Redis(host, int(port))
    for first in range(0, len(table), 1000):
        rows = enumerate(table[first : first + 1000], first)
        db.mset({f"tg:1:0:{number}": row.tobytes() for number, row in rows})
