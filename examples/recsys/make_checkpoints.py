"""Writes old/ and new/ with TensorFlow: a trained recommender, and its untrained successor."""

from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

WIDTH = 8


def save_model(folder: str, *, users: int, parts: int, scope: str, layers: int, steps: int) -> None:
    with tf.Graph().as_default():
        tf.set_random_seed(1)
        ids = tf.placeholder(tf.int64, [None])
        table = tf.get_variable(
            "input_layer/user_embedding/embedding_weights",
            [users, WIDTH],
            partitioner=tf.fixed_size_partitioner(parts),
        )
        hidden = tf.nn.embedding_lookup(table, ids, partition_strategy="div")
        for layer in range(layers):
            with tf.variable_scope(f"{scope}/layer_{layer}"):
                kernel = tf.get_variable("kernel", [WIDTH, WIDTH])
                hidden = tf.nn.relu(hidden @ kernel + tf.get_variable("bias", [WIDTH]))
        score = (hidden @ tf.get_variable("head/kernel", [WIDTH, 1]))[:, 0]
        loss = tf.losses.sigmoid_cross_entropy(ids % 2, score)
        train = tf.train.AdamOptimizer().minimize(loss, tf.train.get_or_create_global_step())
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            for _ in range(steps):
                session.run(train, {ids: np.arange(users)})
            prefix = Path(__file__).parent / folder / "model.ckpt"
            saver = tf.train.Saver(save_relative_paths=True)
            saver.save(session, str(prefix), steps, write_meta_graph=False)


if __name__ == "__main__":
    save_model("old", users=100, parts=2, scope="dnn", layers=2, steps=200)
    save_model("new", users=120, parts=3, scope="tower", layers=3, steps=0)
