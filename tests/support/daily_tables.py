"""Tables that change from day to day, as dicts from id to row, and readers to compare them with."""

import re

import numpy as np

import tensorgraft as tg
from support.command import ROOT
from support.servers import HOST

KINDS = ["dense", "keyed", "strings"]


class Trained:
    """One table called "t", whose `rows` belong to `ids`."""

    def __init__(self, kind, rows, dim=4, seed=0):
        self.kind, self.dim, self.random = kind, dim, np.random.default_rng(seed)
        self.ids, self.rows = [], np.empty((0, dim), np.float32)
        self.removed = []
        self.add(rows)

    def _values(self, count):
        return self.random.standard_normal((count, self.dim), np.float32)

    def add(self, count):
        numbers = self.random.integers(-(2**63), 2**63, count).tolist()
        if self.kind == "dense":
            numbers = range(len(self.ids), len(self.ids) + count)
        self.ids += [f"{{é}}:{n}" for n in numbers] if self.kind == "strings" else numbers
        self.rows = np.concatenate([self.rows, self._values(count)])

    def change(self, count):
        self.rows[self.random.choice(len(self.ids), count, replace=False)] = self._values(count)

    def remove(self, count):
        """A key-value table is shuffled too, as a hash table is from one save to the next."""
        order = np.arange(len(self.ids))
        if self.kind != "dense":
            self.random.shuffle(order)
        kept = order[: len(order) - count]
        self.removed += [self.ids[i] for i in order[len(kept) :]]
        self.ids, self.rows = [self.ids[i] for i in kept], self.rows[kept]

    def bring_back(self, count):
        """Removed ids of a key-value table return, with new rows."""
        back, self.removed = self.removed[:count], self.removed[count:]
        self.ids += back
        self.rows = np.concatenate([self.rows, self._values(len(back))])

    def tensors(self):
        if self.kind == "dense":
            return {"t/embedding_weights": self.rows.copy()}
        ids = np.array(self.ids, object if self.kind == "strings" else np.int64)
        return {"t-keys": ids, "t-values": self.rows.copy()}

    def export(self, url, **options):
        return tg.embeddings.export(tg.open(self.tensors()), url, **options)

    def expected(self):
        """Ids that it has or once had, with what a lookup must give for them."""
        absent = sorted(set(self.removed) - set(self.ids))
        rows = np.concatenate([self.rows, np.zeros((len(absent), self.dim), np.float32)])
        return [*self.ids, *absent], rows, np.arange(len(rows)) < len(self.ids)


def assert_reads(reader, expected):
    ids, rows, found = expected
    answer = reader.lookup("t", ids)
    np.testing.assert_array_equal(answer.found, found)
    np.testing.assert_array_equal(answer.rows, rows, strict=True)


def guides_reader(server, table):
    """The names of the manual's redis-py reader, after it has run on the live version."""
    guide = (ROOT / "docs/reference/embeddings.md").read_text()
    [code] = re.findall(r"```python\n(import json.*?)```", guide, re.DOTALL)
    code = code.replace('"localhost", 6379', f'"{HOST}", {server.port}')
    names = {}
    exec(code.replace("input_layer/user_id_embedding", table), names)
    return names


def row_keys(nodes):
    """The keys of rows and blocks on these servers."""
    keys = [key for node in nodes for key in node.db.keys("tg:*")]
    return [key for key in keys if re.match(rb"tg:[^:]*:\d+:", key)]
