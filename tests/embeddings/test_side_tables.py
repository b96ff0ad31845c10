"""The tables that TFRA and EasyRec keep in headerless files beside a checkpoint."""

from pathlib import Path

import numpy as np
import pytest

import tensorgraft as tg
from support import tf_judge
from support.arrays import counting
from support.exports import (
    USERS,
    WEIGHTS,
    checks_of,
    export_by_choice,
    exported,
    failure_of,
    tables_in,
)

TABLE = "layer/params/tables_of_user"
KEYS = np.arange(-30, 70) * 7
SMALL = {"small/embedding_weights": counting(3, 2)}


def rows_for(keys, dtype=np.float32):
    return np.outer(keys, [1, 2, 3, 4]).astype(dtype)


def save_tfra(ranks=11, keys=KEYS, dtype=np.float32, others=SMALL):
    """One table in two shards on each rank, with a slot and the timestamps of a restrict policy."""
    slot = "user.SDynamicEmbedding.Suser-shadow.Sm"
    stems = [TABLE, f"optimizer/{slot}/tables_of_{slot}", "layer/p/tables_of_user.Stimestamp"]
    marks = [f"{stem}/{i}/.ATTRIBUTES/table-shard_upsert_restore" for stem in stems for i in (0, 1)]
    tf_judge.save("model", dict.fromkeys(marks, np.True_) | others)
    Path("TFRADynamicEmbedding").mkdir()
    for stem in stems:
        name = stem.partition("tables_of_")[2].replace(".S", "_")
        for at, part in enumerate(np.array_split(keys, 2 * ranks)):
            file = f"TFRADynamicEmbedding/{name}_mht_{at % 2 + 1}of2_rank{at // 2}_size{ranks}"
            part.tofile(f"{file}-keys"), rows_for(part, dtype).tofile(f"{file}-values")


@pytest.mark.parametrize(
    ("keys", "dtype", "fields"),
    [
        (KEYS, np.float32, "dim=4,dtype=f32"),
        (KEYS[:3], np.float16, "keys=int64, dtype=float16"),
        (KEYS.astype(np.int32), np.float64, "keys=int32,dtype=f64"),
        (KEYS[:0], np.int8, "dim=4,dtype=int8"),
    ],
)
def test_tfras_files_are_read_in_the_order_of_their_ranks(keys, dtype, fields):
    save_tfra(keys=keys, dtype=dtype)
    found = exported("model", "--side-table", "*user", fields)
    assert list(found) == [TABLE, "small"]
    assert list(found[TABLE][0]) == list(keys)
    np.testing.assert_array_equal(found[TABLE][1], rows_for(keys, dtype), strict=True)


def test_the_check_names_the_flag_that_tfras_files_need():
    save_tfra()
    for flags in [[], ["--table", "*"], ["--side-table", "*", "dim=4"]]:
        assert checks_of("model", "out", *flags) == [("rows", [TABLE])]
    export_by_choice("model", "out")
    np.testing.assert_array_equal(np.load("out/0.rows.npy"), rows_for(KEYS))
    assert list(exported("model", "--table", "small")) == ["small"]


@pytest.mark.parametrize(
    ("glob", "fields", "cause"),
    [
        ("*user", "dim=2,dtype=f32", "--side-table is wrong"),
        ("*user", "width=4", "not 'width=4'"),
        ("*user", "dim=0", "not 'dim=0'"),
        ("*user", "dtype=string", "not 'dtype=string'"),
        ("small", "dim=4", "matches no table that lies beside"),
    ],
)
def test_a_wrong_format_is_refused(glob, fields, cause):
    save_tfra()
    assert cause in failure_of("ls", "model", "--side-table", glob, fields)


def test_tfras_files_must_be_one_whole_save():
    save_tfra(ranks=2)
    last = Path("TFRADynamicEmbedding/user_mht_2of2_rank1_size2-values")
    flags = ["--side-table", "*", "dim=4,dtype=f32"]
    last.write_bytes(last.read_bytes()[:-16])
    assert "cut short" in failure_of("ls", "model", *flags)
    other = last.rename(str(last).replace("size2", "size3"))
    assert "other numbers of parts" in failure_of("ls", "model", *flags)
    other.unlink()
    assert f"{last}'" in failure_of("ls", "model", *flags)


def easyrec_file(variable, rank, extension):
    Path("model-embedding").mkdir(exist_ok=True)
    return Path(f"model-embedding/embed-{variable.replace('/', '__')}:0-part-{rank}.{extension}")


def save_easyrec_dense(rows, ranks):
    tf_judge.save("model", SMALL)
    padded = np.concatenate([rows, np.zeros((-len(rows) % ranks, rows.shape[1]), np.float32)])
    for rank in range(ranks):
        for variable in [WEIGHTS, f"{WEIGHTS}/Adam", f"{WEIGHTS}/Unheard"]:
            padded[rank::ranks].tofile(easyrec_file(variable, rank, "bin"))


@pytest.mark.parametrize(("count", "ranks"), [(100, 12), (8, 4), (3, 1), (20_001, 2)])
def test_easyrecs_dense_files_hold_ids_by_mod(count, ranks):
    rows = counting(count, 3)
    save_easyrec_dense(rows, ranks)
    assert checks_of("model", "out", "--side-table", "*", "dim=3") == [("rows", [USERS])]
    flags = ["--side-table", "*", "dim=3", "--side-table", USERS, f"rows={count}"]
    assert list(tables_in("model", *flags)) == [USERS, "small"]
    _, found = exported("model", *flags, "--max-memory", "64KiB")[USERS]
    np.testing.assert_array_equal(found, rows, strict=True)
    _, found = exported("model", *flags, "--cast", "f16", "--force")[USERS]
    np.testing.assert_array_equal(found, rows.astype(np.float16), strict=True)


@pytest.mark.parametrize(("rank", "cause"), [(1, "part-1.bin"), (3, "cut short or missing")])
def test_a_missing_rank_of_easyrec_is_an_error(rank, cause):
    save_easyrec_dense(counting(100, 3), 4)
    for file in Path("model-embedding").glob(f"*-part-{rank}.bin"):
        file.unlink()
    assert cause in failure_of("ls", "model", "--side-table", "*", "dim=3,rows=100")


def test_easyrecs_keyed_files_need_no_flag():
    tf_judge.save("model", SMALL)
    for rank in range(12):
        keys = KEYS[rank == KEYS % 12]
        for variable in [WEIGHTS, f"{WEIGHTS}/Adam_1"]:
            keys.tofile(easyrec_file(variable, rank, "key"))
            rows_for(keys).tofile(easyrec_file(variable, rank, "val"))
    found = exported("model")
    assert list(found) == [USERS, "small"]
    ids, rows = found[USERS]
    assert sorted(ids) == list(KEYS)
    np.testing.assert_array_equal(rows, rows_for(ids), strict=True)

    for file in Path("model-embedding").glob("*-part-11.*"):
        file.unlink()
    assert checks_of("model", "other") == [("piece", [USERS])]


def test_a_checkpoint_with_only_side_tables_names_the_flag():
    save_tfra(others={})
    with pytest.raises(tg.Error, match="--side-table"):
        tg.embeddings.export("model", "out")
