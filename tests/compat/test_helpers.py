from pathlib import Path

import pytest
import tensorflow as tf
from torch import nn

from support import tf_judge
from support.arrays import counting
from support.torch_files import network
from tensorgraft.compat.easyrec import get_norm_embed_name, get_restore_vars
from tensorgraft.compat.state_dict import (
    StateDictTree,
    match_prefix_and_remove_state_dict,
    replace_state_dict_name_prefix,
)

v1 = tf.compat.v1


def test_replacing_a_prefix():
    state = {"a1": 1, "b": 2, "aa1": 3, 7: 4}
    assert replace_state_dict_name_prefix(state, "a", "aa") is state
    assert list(state.items()) == [("aa1", 1), ("b", 2), ("aaa1", 3), (7, 4)]
    with pytest.raises(ValueError, match="'b'"):
        replace_state_dict_name_prefix(state, "aa1", "b")
    assert list(state) == ["aa1", "b", "aaa1", 7]
    assert match_prefix_and_remove_state_dict(state, "aa") is state
    assert state == {"b": 2, 7: 4}


def test_metadata_follows_a_prefix():
    state = replace_state_dict_name_prefix(nn.DataParallel(network()).state_dict(), "module.", "")
    assert dict(state._metadata) == dict(network().state_dict()._metadata)


def test_a_tree(capsys):
    tree = StateDictTree(["b.y.w", "b.x", "b.y.v", "a\x1b"])
    assert tree.tree == {"b": {"y": {"w": "b.y.w", "v": "b.y.v"}, "x": "b.x"}, "a\x1b": "a\x1b"}
    tree.rich_print(depth=2)
    assert capsys.readouterr().out.splitlines() == [
        ".",
        "├── a\\x1b",
        "└── b",
        "    ├── x",
        "    └── y",
        "        └── ... 2 more",
    ]
    tree.update_node_name("b.y", "c.d")
    tree.update_node_name("b.x", "a")
    expected = {"c": {"d": {"w": "c.d.w", "v": "c.d.v"}}, "a": "a", "a\x1b": "a\x1b"}
    assert tree.tree == expected
    with pytest.raises(KeyError):
        tree.update_node_name("c.d.w.x", "y")
    with pytest.raises(ValueError, match="node"):
        tree.update_node_name("a", "c.d")
    assert tree.tree == expected


@pytest.mark.parametrize("keys", [["a", "a"], ["a", "a.b"], ["a.b", "a"]])
def test_keys_that_make_no_tree(keys):
    with pytest.raises(ValueError, match="'a'"):
        StateDictTree(keys)


def test_embedding_names():
    assert get_norm_embed_name("in/user/embedding_weights/part_2:0", verbose=True) == ("in/user", 2)
    assert get_norm_embed_name("dense/kernel:0") == (None, None)
    with pytest.raises(ValueError, match="part"):
        get_norm_embed_name("a/b/embedding_weights/part_0-keys")


class TestRestoreVars:
    @pytest.fixture(autouse=True)
    def model(self, in_temporary_directory):
        tf_judge.save("m", {"old/table": counting(3, 4), "bias/s/w": counting(2)})
        with tf.Graph().as_default():
            columns = v1.fixed_size_partitioner(2, axis=1)
            self.table = v1.get_variable("s/part_1x/table", [3, 4], partitioner=columns)
            self.bias = v1.get_variable("s/bias/s/w", [2])
            self.whole = v1.get_variable("lone/part_0", [2])
            self.all = v1.global_variables()
            yield

    def test_names(self):
        found = get_restore_vars(self.all)
        assert list(found) == ["s/part_1x/table", "s/bias/s/w", "lone/part_0"]
        assert list(map(id, found["s/part_1x/table"])) == list(map(id, self.table))
        assert found["lone/part_0"] is self.whole

    def test_a_map_filters_and_a_scope_work_together(self):
        Path("map").write_text("s/part_1x/table/part_1:0 old/table\n")
        assignments = get_restore_vars(self.all, "map", ["lone"], scope_drop="s")
        assert list(assignments) == ["old/table", "bias/s/w"]

        v1.train.init_from_checkpoint("m", assignments)
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            assert session.run(tf.convert_to_tensor(self.table)).tolist() == counting(3, 4).tolist()

    def test_a_swap(self):
        Path("map").write_text("s/bias/s/w lone/part_0\nlone/part_0 s/bias/s/w\n")
        assert get_restore_vars(self.all, "map")["lone/part_0"] is self.bias

    def test_refusals(self):
        with pytest.raises(FileNotFoundError):
            get_restore_vars(self.all, "map")
        Path("map").write_text("s/bias/s/w lone/part_0\n")
        with pytest.raises(ValueError, match="graft"):
            get_restore_vars(self.all, "map")
        Path("map").write_text("s/bias/s/ww x\n")
        with pytest.raises(LookupError, match="map:1"):
            get_restore_vars(self.all, "map")
