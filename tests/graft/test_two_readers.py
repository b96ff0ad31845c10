"""Two layers read the same features, each in its own order."""

import pytest
import torch
from torch import nn

import tensorgraft as tg


class WideAndDeep(nn.Module):
    def __init__(self, names):
        super().__init__()
        self.tables = nn.ModuleDict({name: nn.Embedding(10, 4) for name in names})
        self.norm = nn.BatchNorm1d(4 * len(names))
        self.deep, self.wide = (nn.Linear(4 * len(names), 3) for _ in range(2))
        nn.init.normal_(self.norm.weight)
        self.eval()

    def forward(self, ids):
        rows = [table(ids) for table in self.tables.values()]
        return self.deep(torch.cat(rows, 1)) + self.wide(self.norm(torch.cat(rows[::-1], 1)))


DEEP = {"deep.weight": ("a=4,b=4", "a=4,b=4,c=4")}
BACKWARDS = ("b=4,a=4", "c=4,b=4,a=4")


def test_the_order_of_one_is_not_taken_for_the_other_s():
    old, new = WideAndDeep("ab"), WideAndDeep("abc")
    plan = tg.graft(old, new, exclude="tables.c.*", features=DEEP)
    assert not plan.ok
    asked = {name for choice in plan.choices for name in choice.tensors}
    assert asked >= {"wide.weight", "norm.weight"}

    for both in (DEEP | {"wide.weight": BACKWARDS}, {"wide.weight": BACKWARDS} | DEEP):
        assert not tg.graft(old, new, exclude="tables.c.*", features=both).ok

    tg.restore(new, old, exclude="tables.c.*", features=DEEP | {"{wide,norm}.*": BACKWARDS})
    torch.testing.assert_close(new(torch.arange(10)), old(torch.arange(10)))


def test_features_do_not_hide_a_prefix_of_the_source():
    torch.save({"model": WideAndDeep("ab").state_dict(), "epoch": 3}, "old.pt")
    with pytest.raises(tg.GraftError, match="--root model"):
        tg.restore(WideAndDeep("abc"), "old.pt", exclude="tables.c.*", features=DEEP)
