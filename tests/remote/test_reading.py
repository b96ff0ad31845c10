import base64
import email.utils
import itertools
import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import tensorgraft as tg
from support.command import PROGRAM, error_of, listing, run, run_json
from support.disk import flip_bit
from support.object_store import HOST, KEY, SECRET
from support.proxy import Proxy
from support.remote_files import files_in, web_server, weights


def save_torch(tensors, path):
    torch.save({name: torch.from_numpy(value) for name, value in tensors.items()}, path)


def save_tensorflow(tensors, path):
    import tensorflow as tf

    tf.raw_ops.SaveV2(
        prefix=path,
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )


def save_distributed(tensors, path):
    from torch.distributed.checkpoint import save

    state = {name: torch.from_numpy(value) for name, value in tensors.items()}
    save(state, checkpoint_id=path, no_dist=True)


def save_folder(tensors, path):
    tg.save(tensors, path, shard_size="3MB")
    Path(path, "config.json").write_text("{}")


SAVERS = {
    "model.safetensors": save_file,
    "model.pt": save_torch,
    "model.ckpt": save_tensorflow,
    "folder": save_folder,
    "distributed": save_distributed,
    "model.npz": lambda tensors, path: np.savez_compressed(path, **tensors),
}


def saved(name, tensors=None):
    Path("in").mkdir(exist_ok=True)
    SAVERS[name](tensors or weights(), f"in/{name}")
    return f"in/{name}"


@pytest.mark.filterwarnings("ignore:torch.distributed")
@pytest.mark.parametrize("name", SAVERS)
def test_a_conversion_fetches_each_byte_once_in_large_requests(s3, proxy, name):
    path = saved(name)
    s3.put("in")
    run("convert", path, "local/", "--to", "safetensors", "--cast", "bf16")
    run("convert", s3 / path, "remote/", "--to", "safetensors", "--cast", "bf16")
    assert files_in("remote") == files_in("local")
    assert proxy.bytes_moved < 1.1 * sum(map(len, files_in("in").values()))
    assert len(proxy.requests) < 45


@pytest.mark.parametrize("name", ["model.safetensors", "model.pt", "model.ckpt"])
def test_listing_2_gib_moves_under_a_megabyte(s3, proxy, name):
    tensors = {f"model.layers.{i}.weight": np.zeros((1024, 1802), np.float32) for i in range(291)}
    path = saved(name, tensors)
    s3.put("in")
    expected = listing(path)
    assert sum(file.stat().st_size for file in Path("in").iterdir()) > 2e9
    shutil.rmtree("in")
    assert listing(s3 / path) == expected
    assert proxy.bytes_moved < 200_000
    assert len(proxy.requests) <= 12
    s3.files.rm(s3.root, recursive=True)


def test_small_tensors_share_requests(s3, proxy):
    tensors = {f"t{i}": np.full(300, i, np.float32) for i in range(5000)}
    path = saved("model.pt", tensors)
    run("convert", s3.put(path), "out.safetensors")
    assert run_json("diff", path, "out.safetensors")["equal"]
    assert len(proxy.requests) < 40


def test_a_transpose_beyond_the_budget_does_not_fetch_its_source_for_each_block(s3, proxy):
    torch.save({"w": torch.rand(1500, 2000).T}, "w.pt")
    run("convert", s3.put("w.pt"), "out.safetensors", "--max-memory", "2MiB")
    assert run_json("diff", "w.pt", "out.safetensors")["equal"]
    assert proxy.bytes_moved < 4.5 * os.path.getsize("w.pt")


def test_every_reading_command_takes_urls(s3, proxy):
    first, second = saved("model.pt"), saved("model.safetensors")
    s3.put("in")
    assert run_json("diff", s3 / first, s3 / second)["equal"]
    assert proxy.bytes_moved < 2.2 * os.path.getsize(first)
    assert run_json("verify", s3 / first)["ok"]
    assert run_json("stats", s3 / first)["tensors"] == run_json("stats", first)["tensors"]
    assert listing(s3 / second, "--sha256") == listing(second, "--sha256")
    assert run_json("graft", s3 / first, "--into", s3 / second)["coverage"] == 1


def test_python_reads_only_the_slice_asked_for(s3, proxy):
    table = np.random.default_rng(0).random((5000, 1000), np.float32)
    torch.save({"table": torch.from_numpy(table)}, "table.pt")
    assert np.array_equal(tg.open(s3.put("table.pt"))["table"][10:20], table[10:20])
    assert proxy.bytes_moved < 200_000
    checkpoint = tg.open(s3.put(saved("model.pt")))
    loaded = pickle.loads(pickle.dumps(checkpoint.keep("layer2.*"))).load()
    assert np.array_equal(loaded["layer2.weight"], weights()["layer2.weight"])


def test_a_training_directory_is_found_through_its_state_file(s3):
    saved("model.ckpt")
    Path("in/checkpoint").write_text('model_checkpoint_path: "/gone/run/model.ckpt"\n')
    assert listing(s3.put("in") + "/") == listing("in")


def test_a_missing_object_gets_its_nearest_name(s3):
    s3.put(saved("model.pt"))
    assert "'model.pt'" in error_of("ls", s3 / "in/model.pth")


@pytest.mark.parametrize("offset", [-3_000_000, None])
def test_damage_is_found(s3, offset):
    path = saved("model.pt")
    flip_bit(path, offset or Path(path).read_bytes().index(b"/data/4") + 6)
    assert "damaged" in error_of("convert", s3.put(path), "out.safetensors")
    assert not Path("out.safetensors").exists()


def test_an_object_that_changes_during_the_job_is_detected(s3):
    checkpoint = tg.open(s3.put(saved("model.safetensors")))
    s3.put(saved("model.safetensors", weights(seed=1)))
    with pytest.raises(tg.DataLossError, match="changed after it was opened"):
        checkpoint.save("out.pt")
    assert not Path("out.pt").exists()


def test_a_change_is_detected_in_a_store_without_pinned_reads():
    path = Path(saved("model.safetensors")).absolute()
    checkpoint = tg.open(f"file://{path}")
    flip_bit(path, -1)
    with pytest.raises(tg.DataLossError, match="changed after it was opened"):
        checkpoint.save("out.pt")


def test_dropped_connections_and_503s_are_retried(s3, proxy):
    path = s3.put(saved("model.pt"))
    faults = itertools.cycle(["503", None, "drop", None, "cut", None, None])
    proxy.fault = lambda request: next(faults)
    run("convert", path, "out.safetensors", "--max-memory", "16MiB")
    assert run_json("diff", "in/model.pt", "out.safetensors")["equal"]


def test_a_store_that_stays_away_fails_cleanly(s3, proxy):
    path = s3.put(saved("model.pt"))
    tg.open(path)
    limit = len(proxy.requests) * 2 + 2
    proxy.fault = lambda request: "503" if len(proxy.requests) > limit else None
    message = error_of("convert", path, "out/model.safetensors")
    assert path in message and "Service Unavailable" in message and "Traceback" not in message
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["model.pt", "model.ckpt", "folder"])
def test_a_web_server_serves_files_prefixes_and_folders(name):
    path = saved(name)
    run("convert", path, "local/", "--to", "safetensors")
    with web_server() as port:
        run("convert", f"http://{HOST}:{port}/{path}", "remote/", "--to", "safetensors")
    assert files_in("remote") == files_in("local")


def test_a_server_that_ignores_ranges_is_detected():
    path = saved("model.safetensors")
    with web_server() as port, Proxy(port) as proxy:
        proxy.fault = lambda request: "no-range"
        assert "ignores requests for a range" in error_of("ls", f"{proxy.url}/{path}")


def test_a_signed_url_works_and_its_signature_is_never_shown(s3):
    signed = s3.files.url(s3.put(saved("model.pt")))
    done = run("ls", signed, "--json")
    assert "layer3.weight" in done.stdout
    refused = run("verify", signed.replace("Signature=", "Signature=0"), "--json", code=2)
    for output in (done, refused):
        assert KEY not in output.stdout + output.stderr
        assert "Signature" not in output.stdout + output.stderr


SIGNED = "/in/model.pt?name=UTF-8%27%27a%2Fb&type=UTF-8''c&Policy=%7Ea%3D&Signature=s3cret"


@pytest.mark.parametrize("absolute", [False, True])
def test_a_redirect_is_followed_letter_for_letter(absolute):
    saved("model.pt", weights(layers=1))
    with web_server(lambda request: request.path == SIGNED) as signer:
        location = f"http://{HOST}:{signer}{SIGNED}" if absolute else SIGNED
        with web_server(lambda request: request.path == SIGNED, {"/m.pt": location}) as port:
            assert tg.diff(f"http://{HOST}:{port}/m.pt", "in/model.pt").equal


def test_a_redirect_may_have_a_space():
    os.rename(saved("model.pt", weights(layers=1)), "my model.pt")
    with web_server(redirects={"/m.pt": "/my model.pt"}) as port:
        assert tg.diff(f"http://{HOST}:{port}/m.pt", "my model.pt").equal


@pytest.mark.parametrize("location", [SIGNED, "/s3cret/model.pt", "ftp://host/s3cret", "/m.pt"])
def test_an_error_does_not_show_where_a_redirect_led(location):
    with web_server(lambda request: False, {"/m.pt": location}) as port:
        message = error_of("ls", f"http://{HOST}:{port}/m.pt")
    assert "/m.pt" in message and "s3cret" not in message


@pytest.mark.parametrize("form", ["seconds", "date"])
@pytest.mark.parametrize("store", ["s3", "web"])
def test_no_request_is_repeated_sooner_than_the_server_asks(s3, proxy, store, form):
    path = saved("model.pt", weights(layers=1))
    refused, opening = [], []

    def limit(request):
        if not opening:
            opening.append(int(time.time()) + 2)
            date = email.utils.formatdate(opening[0], usegmt=True)
            limited.retry_after = "2" if form == "seconds" else date
        if time.time() < opening[0]:
            refused.append(request)
            return "429"

    with web_server() as port, Proxy(port) as web:
        limited, url = (proxy, s3.put(path)) if store == "s3" else (web, f"{web.url}/{path}")
        limited.fault = limit
        assert len(tg.open(url)) == 2
    assert len(refused) == 1


def test_a_wait_of_hours_is_an_error_that_tells_it(s3, proxy):
    proxy.fault, proxy.retry_after = lambda request: "429", "7200"
    assert "try again in 7200 s" in error_of("ls", s3 / "model.pt")


@pytest.mark.parametrize("form", ["me:s3cret@{}/in/{}", "{}/in/{}?token=s3cret"])
def test_credentials_in_a_url_reach_the_server_and_no_output(form):
    saved("folder"), saved("model.pt")
    login = "Basic " + base64.b64encode(b"me:s3cret").decode()

    def admits(request):
        return request.headers["Authorization"] == login or request.path.endswith("=s3cret")

    with web_server(admits) as port:
        folder, file, missing = (
            "http://" + form.format(f"{HOST}:{port}", name) for name in ("folder", "model.pt", "no")
        )
        outputs = [
            run("convert", folder, "out/", "--json"),
            run("verify", file, "--json"),
            run("diff", file, folder),
            run("graft", file, "--into", folder, "--json"),
            run("report", file, "-o", "report.html"),
            run("ls", missing, code=2),
            run("ls", file.replace("s3cret", "s3cret2"), code=2),
            run("tree", file, file, code=2),
        ]
        assert "s3cret" not in repr(tg.open(file))
        assert len(pickle.loads(pickle.dumps(tg.open(file)))) == 12
    assert "403" in outputs[-2].stderr
    assert all("s3cret" not in done.stdout + done.stderr for done in outputs)
    assert "s3cret" not in Path("report.html").read_text()


def test_wrong_keys_are_said_to_be_and_not_shown(s3, monkeypatch):
    path = s3.put(saved("model.pt"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET + "2")
    message = error_of("ls", path)
    assert "credentials" in message and SECRET not in message


def error_without(module, url):
    code = f"import sys; sys.modules[{module!r}] = None; import tensorgraft.__main__ as m; m.main()"
    done = subprocess.run([sys.executable, "-c", code, "ls", url], capture_output=True, text=True)
    assert done.returncode == 2
    return done.stderr


@pytest.mark.parametrize("module", ["fsspec", "s3fs", "aiohttp"])
def test_a_missing_extra_is_named(s3, module):
    assert "tensorgraft[remote]" in error_without(module, s3 / "a")


def test_another_store_gets_the_name_of_its_own_package():
    message = error_without("gcsfs", "gs://bucket/a")
    assert "install gcsfs" in message and "tensorgraft[remote]" not in message


def test_a_program_without_the_python_package_says_so(s3):
    alone = shutil.copy(PROGRAM, "tensorgraft")
    environment = os.environ | {"PATH": "."}
    done = subprocess.run([f"./{alone}", "ls", s3 / "a"], capture_output=True, env=environment)
    assert done.returncode == 2 and b"pip install '.[remote]'" in done.stderr


def test_easyrecs_side_files_are_found_in_a_store(s3):
    Path("run/model-embedding").mkdir(parents=True)
    save_tensorflow({"bias": np.ones(2, np.float32)}, "run/model")
    stem = "run/model-embedding/embed-user__embedding_weights:0-part-0"
    np.int64([4, 9]).tofile(f"{stem}.key")
    np.float32([[1, 2], [3, 4]]).tofile(f"{stem}.val")
    run("embeddings", "export", f"{s3.put('run')}/model", "out")
    assert np.load("out/0.rows.npy").tolist() == [[1, 2], [3, 4]]
