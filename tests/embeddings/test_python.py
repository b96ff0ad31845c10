"""tensorgraft.embeddings"""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

import tensorgraft as tg
from support import tf_judge
from support.arrays import counting
from support.exports import USERS, assert_live, save_users
from support.servers import HOST, Gate
from tensorgraft import embeddings


def test_the_life_of_a_version(server):
    first, second = save_users("first", 50), save_users("second", 50, start=7)
    table = embeddings.Table(USERS, "float32", 50, 16, "div")
    assert embeddings.tables("first") == [table]
    done = embeddings.export("first", server.url, version=1)
    assert done == (server.url, "1", [table], 50, "exported", None)
    embeddings.export(Path("second"), server.url, version=2, layout="blocks", ttl=3600)
    assert_live(server.db, "2", second)
    old, new = embeddings.versions(server.url)
    assert (old.name, old.state, old.live, old.seconds_left) == ("1", "complete", False, None)
    assert (new.live, new.layout, new.tables) == (True, "blocks", [table])
    assert 0 < new.seconds_left <= 3600

    assert embeddings.verify("second", server.url)
    differing = embeddings.verify("first", server.url)
    assert not differing
    assert differing.problems == [(USERS, "50 rows different in Redis, the first at id 0")]
    with pytest.raises(FileExistsError):
        embeddings.export("first", server.url, version=2)

    assert embeddings.rollback(server.url) == "1"
    assert embeddings.prune(server.url, keep=0, dry_run=True) == ["2"]
    assert embeddings.prune(server.url, 2) == ["2"]
    assert_live(server.db, "1", first)


@pytest.mark.parametrize("layout", ["rows", "blocks"])
def test_lookup_agrees_with_a_torch_embedding(server, layout):
    model = torch.nn.Embedding(3000, 40)
    embeddings.export(model, server.url, table="weight", layout=layout, prefix="p")
    reader = embeddings.Reader(server.url, prefix="p")
    ids = torch.randint(3000, (100, 70), dtype=torch.int32).T
    rows, found = reader.lookup("weight", ids)
    np.testing.assert_array_equal(rows, model(ids).detach().numpy(), strict=True)
    assert found.shape == (70, 100)
    assert found.all()

    rows, found = reader.lookup("weight", [-1, 5, 3000])
    assert found.tolist() == rows.any(axis=1).tolist() == [False, True, False]
    assert reader.lookup("weight", 5).rows.shape == (40,)
    assert reader.lookup("weight", []).rows.shape == (0, 40)
    for wrong in [[1.5], [2**63], ["1"], [True]]:
        with pytest.raises(ValueError, match="integers"):
            reader.lookup("weight", wrong)


def test_a_cast_comes_back_in_its_dtype(server):
    rows = save_users("model", 20)
    embeddings.export("model", server.url, cast=torch.bfloat16)
    found = embeddings.Reader(server.url).lookup(USERS, range(20)).rows
    np.testing.assert_array_equal(found, rows.astype(ml_dtypes.bfloat16), strict=True)


def test_a_reader_keeps_its_version_and_tells_when_it_is_gone(server):
    for version in [1, 2]:
        tf_judge.save(
            "model", {"t-keys": np.array([-3]), "t-values": counting(1, 2, start=version)}
        )
        embeddings.export("model", server.url, version=version)
        if version == 1:
            reader = embeddings.Reader(server.url)
    rows, found = reader.lookup("t", [-3, 4])
    assert (rows.tolist(), found.tolist()) == ([[1, 2], [0, 0]], [True, False])
    embeddings.prune(server.url, 1)
    with pytest.raises(tg.NotFoundError, match="was removed"):
        reader.lookup("t", [-3])


@pytest.mark.parametrize("layout", ["rows", "blocks"])
def test_a_reader_tells_when_its_versions_name_is_used_again(server, layout):
    first = {"t/embedding_weights": counting(4, 2)}
    second = first | {"a/embedding_weights": counting(4, 2, start=50)}
    embeddings.export(tg.open(first), server.url, version="blue", layout=layout)
    old = embeddings.Reader(server.url)
    embeddings.export(tg.open(first), server.url, version="green")
    embeddings.prune(server.url, keep=1)
    embeddings.export(tg.open(second), server.url, version="blue", layout=layout)
    with pytest.raises(tg.NotFoundError, match="taken its name"):
        old.lookup("t", [1])
    assert embeddings.Reader(server.url).lookup("t", 1).rows.tolist() == [3, 4]


def test_a_reader_recovers_from_a_time_out_without_mixing_up_replies(server):
    rows = save_users("model", 20)
    embeddings.export("model", server.url)
    with Gate(server, 10**9) as gate:
        reader = embeddings.Reader(gate.url, timeout=2)
        gate.budget = 0
        with pytest.raises(OSError, match="timed out"):
            reader.lookup(USERS, [1])
        gate.opened.set()
        np.testing.assert_array_equal(reader.lookup(USERS, [2]).rows, rows[[2]])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forked_children_share_a_reader(server):
    rows = save_users("model", 400)
    embeddings.export("model", server.url)
    reader = embeddings.Reader(server.url)

    def read(first):
        for row in range(first, 400, 4):
            assert reader.lookup(USERS, row).rows.tobytes() == rows[row].tobytes()

    connections = server.db.info()["total_connections_received"]
    child = multiprocessing.get_context("fork").Process(target=read, args=[0])
    child.start()
    with ThreadPoolExecutor() as pool:
        list(pool.map(read, [1, 2, 3]))
    child.join()
    assert child.exitcode == 0
    assert server.db.info()["total_connections_received"] == connections + 1


def test_progress_can_cancel_even_while_the_server_is_silent(server):
    save_users("model", 20)

    def cancel(done, total):
        raise KeyboardInterrupt

    with Gate(server, 0) as gate, pytest.raises(KeyboardInterrupt):
        embeddings.export("model", gate.url, progress=cancel, timeout=60)


def test_options_and_notes(server):
    tg.save({"embed.weight": counting(3, 2)}, "model.safetensors")
    server.db.config_set("requirepass", "s3cret")
    url = f"redis://{HOST}:{server.port}"
    options = {"table": "embed.*", "partition_strategy": {"embed.*": "div"}, "resume": True}
    with pytest.warns(tg.Note, match="no export to resume"):
        embeddings.export("model.safetensors", url, password="s3cret", **options)
    with pytest.raises(tg.NotFoundError, match=r"such as 'fc\.weight'"):
        embeddings.export({"fc.weight": counting(3, 2)}, url)
    with pytest.raises(TypeError, match="'prefx'"):
        embeddings.versions(url, prefx="p")
    done = embeddings.export("model.safetensors", Path("out"), table="*", ids_file="out/ids.txt")
    assert done.version is None
    assert Path("out/ids.txt").read_text() == "embed.weight\t0\n"
    np.testing.assert_array_equal(np.load("out/0.rows.npy"), counting(3, 2))
