"""Model ids. huggingface_hub fills the cache from a Hub on loopback, and judges its layout."""

import hashlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import load_file, save

import tensorgraft as tg
from support import tf_judge
from support.command import error_of, listing, run, run_json

ID = "org/tiny"
FOLDER = Path("hub/models--org--tiny")
VARIABLES = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME")

pytestmark = pytest.mark.filterwarnings("ignore::tensorgraft.errors.Note")


def weights(value, name="w"):
    return save({name: np.full((2, 2), value, np.float32)})


def commit_of(revision):
    return hashlib.sha1(revision.encode()).hexdigest()


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        self.send_header("X-Repo-Commit", self.server.commit)
        self.send_header("ETag", hashlib.sha1(self.server.content).hexdigest())
        self.send_header("Content-Length", str(len(self.server.content)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.content)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def download(monkeypatch):
    """Lets huggingface_hub download files of the given content, and returns their snapshot."""
    monkeypatch.setenv("HF_HUB_CACHE", os.path.abspath("hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    hub = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=hub.serve_forever, args=[0.01]).start()

    def download(files, model=ID, revision="main", cache="hub"):
        for name, content in files.items():
            hub.commit, hub.content = commit_of(revision), content
            endpoint = f"http://127.0.0.1:{hub.server_port}"
            path = huggingface_hub.hf_hub_download(
                model, name, revision=revision, cache_dir=cache, endpoint=endpoint, token=False
            )
        return os.path.abspath(path.removesuffix(name))

    yield download
    hub.shutdown()
    hub.server_close()


@pytest.fixture
def cached(download):
    download({"model.safetensors": weights(2)}, revision="v2")
    download({"model.safetensors": weights(3)}, revision="refs/pr/3")
    return download({"model.safetensors": weights(1), "config.json": b"{}"})


def value_of(path):
    return tg.load(path)["w"][0, 0]


def test_an_id_opens_the_snapshot_that_main_names(cached):
    judged = huggingface_hub.snapshot_download(ID, cache_dir="hub", local_files_only=True)
    note = f"opened {os.path.abspath(judged)}, which is {ID} in the Hugging Face cache"
    assert note in run("ls", ID).stderr
    with pytest.warns(tg.errors.Note) as notes:
        model = tg.open(ID)
    assert [str(one.message) for one in notes] == [note]
    assert pickle.loads(pickle.dumps(model))["w"].numpy()[0, 0] == 1


@pytest.mark.parametrize(
    ("given", "value"),
    [
        (f"{ID}@main", 1),
        (f"{ID}@v2", 2),
        (f"{ID}@{commit_of('v2')}", 2),
        (f"{ID}@refs/pr/3", 3),
        (f"{ID}@refs%2Fpr%2F3", 3),
        (f"{ID}/model.safetensors", 1),
        (f"{ID}@refs/pr/3/model.safetensors", 3),
        (FOLDER, 1),
    ],
)
def test_spellings(cached, given, value):
    assert value_of(given) == value


def test_a_final_slash_makes_a_path_and_gets_a_hint(cached):
    assert "leave out the last /" in error_of("ls", f"{ID}/")


def test_an_id_without_an_organisation(download):
    download({"model.safetensors": weights(1)}, "tiny")
    assert "which is tiny in the Hugging Face cache" in run("ls", "tiny").stderr
    assert value_of("tiny@main/model.safetensors") == 1
    assert "no such file" in error_of("ls", "tiny/model.safetensors")


def test_every_input_takes_an_id(cached, download):
    download({"model.safetensors": weights(5)}, "org/other")
    run("diff", ID, cached)
    run("verify", ID)
    run("graft", "org/other", "--into", ID, "-o", "grafted")
    assert value_of("grafted") == 5
    run("average", ID, "org/other", "-o", "mean")
    assert value_of("mean") == 3
    Path("job").mkdir()
    Path("job/rules").write_text("with org/other other.")
    run("convert", ID, "both.safetensors", "--rules", "job/rules")
    assert load_file("both.safetensors")["other.w"][0, 0] == 5
    assert tg.open(ID).with_("org/other", "other.")["other.w"][0, 0] == 5


def test_an_adapter_by_its_id(download):
    download({"model.safetensors": weights(1, "q.weight")})
    ones = np.ones((1, 2), np.float32)
    factors = {"base_model.model.q.lora_A.weight": ones, "base_model.model.q.lora_B.weight": ones.T}
    config = json.dumps({"peft_type": "LORA", "r": 1, "lora_alpha": 2}).encode()
    download({"adapter_model.safetensors": save(factors), "adapter_config.json": config}, "org/a")
    run("convert", ID, "out.safetensors", "--lora", "org/a")
    assert tg.diff(tg.open(ID).lora("org/a"), "out.safetensors").equal
    assert load_file("out.safetensors")["q.weight"].tolist() == [[3, 3], [3, 3]]


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"XDG_CACHE_HOME": "~/x"},
        {"XDG_CACHE_HOME": "~/x", "HF_HOME": "$HOME/h"},
        {"HF_HOME": "~/h", "HUGGINGFACE_HUB_CACHE": "${HOME}/old/$UNSET"},
        {"HUGGINGFACE_HUB_CACHE": "~/old", "HF_HUB_CACHE": "relative"},
        {"HF_HOME": ""},
    ],
    ids=str,
)
def test_the_cache_is_where_huggingface_hub_has_it(download, monkeypatch, variables):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)
    for name, value in (variables | {"HOME": os.path.abspath("home")}).items():
        monkeypatch.setenv(name, value)
    program = "from huggingface_hub import constants; print(constants.HF_HUB_CACHE)"
    cache = subprocess.check_output([sys.executable, "-c", program], text=True).strip()
    download({"model.safetensors": weights(1)}, cache=cache)
    assert value_of(ID) == 1


def test_a_path_wins(cached):
    for path in (f"./{ID}", f"{ID}/", os.path.abspath(ID)):
        assert ": no such file or checkpoint" in error_of("ls", path)
    Path("org").mkdir()
    assert value_of(ID) == 1
    Path(ID).symlink_to("unmounted")
    assert "no such file" in error_of("ls", ID)
    Path(ID).unlink()
    Path(ID).mkdir()
    assert "holds no checkpoint" in error_of("ls", ID)
    assert "no such file" in error_of("ls", f"{ID}/model.safetensors")
    Path(ID).rmdir()
    tf_judge.save(ID, {"w": np.full((2, 2), 9, np.float32)})
    assert value_of(ID) == 9


def test_an_output_is_never_an_id(cached):
    before = {path: path.read_bytes() for path in Path("hub").rglob("*") if path.is_file()}
    run("convert", ID, ID, "--cast", "f16", "--force")
    assert load_file(f"{ID}/model.safetensors")["w"].dtype == np.float16
    assert not Path(ID, "config.json").is_symlink()
    Path("link.safetensors").symlink_to(f"{cached}/model.safetensors")
    run("convert", "link.safetensors", "link.safetensors", "--cast", "f16", "--force")
    assert {path: path.read_bytes() for path in Path("hub").rglob("*") if path.is_file()} == before


def test_without_refs_main_no_other_revision_passes_for_it(cached):
    (FOLDER / "refs/main").unlink()
    assert "lacks its revision 'main', and has 'v2'" in error_of("ls", ID)
    assert f"snapshots/{commit_of('v2')}" in error_of("ls", FOLDER)
    for revision in ("main", "refs/pr/3"):
        shutil.rmtree(FOLDER / "snapshots" / commit_of(revision))
    assert f"as in {ID}@v2" in error_of("ls", ID)
    assert "the only snapshot" in run("ls", FOLDER).stderr
    (FOLDER / "refs/main").write_text(commit_of("main"))
    assert "no refs/main names" in error_of("ls", FOLDER)


def test_a_snapshot_without_weights(download):
    download({"config.json": b'{"model_type": "gpt2"}', "tokenizer.json": b"{}"})
    assert f"what the cache lacks from the Hub, write hf://{ID}," in error_of("ls", ID)
    assert "has no such file" in error_of("ls", f"{ID}/model.safetensors")
    Path("m").write_bytes(weights(1))
    assert f"give {ID}/config.json" in error_of("graft", "m", "--into", ID)
    download({"config.json": b'{"model_type": "gpt2"}'}, "tiny")
    assert "give tiny@main/config.json" in error_of("graft", "m", "--into", "tiny")


def test_a_tensorflow_prefix_in_a_snapshot(cached):
    tf_judge.save(f"{cached}/model.ckpt", {"w": np.full((2, 2), 7, np.float32)})
    assert value_of(f"{ID}/model.ckpt") == 7


def test_a_snapshot_that_lacks_a_shard(download):
    shards = {name: f"model-0000{n}-of-00002.safetensors" for n, name in enumerate("wv", 1)}
    index = json.dumps({"weight_map": shards}).encode()
    download({"model.safetensors.index.json": index, shards["w"]: weights(1)})
    message = error_of("ls", ID)
    assert "this shard is missing" in message
    assert f"hf://{ID}," in message
    download({shards["v"]: weights(2, "v")})
    assert listing(ID).keys() == {"w", "v"}


def test_an_id_that_is_not_cached(cached):
    error = run_json("ls", "org/tinny@v1", code=2)["error"]
    assert (error["kind"], error["file"]) == ("not_found", "org/tinny@v1")
    assert "cache has 'org/tiny'" in error["message"]
    assert "hf://org/tinny@v1, which needs: pip install" in error["message"]
    assert "cache has 'org/tiny'" in error_of("ls", "tiny")
    with pytest.raises(FileNotFoundError, match=r"hf://Qwen/Qwen2\.5-0\.5B"):
        tg.open("Qwen/Qwen2.5-0.5B")


@pytest.mark.parametrize("path", ["run/model.pt", "run/model.ckpt-9", "a/b/c", "here/x", "a b"])
def test_a_missing_file_gets_no_advice_about_the_hub(path):
    Path("here").mkdir()
    assert error_of("ls", path).endswith(": no such file or checkpoint\n")


def test_a_mistyped_folder_gets_no_advice_about_the_hub():
    Path("run7").mkdir()
    assert error_of("ls", "run8").endswith("Did you mean 'run7'?\n")


def test_a_cache_that_cannot_be_read_has_no_models():
    Path("hub").symlink_to("hub")
    for given in ("missing", f"{ID}@refs/pr/3"):
        assert run_json("ls", given, code=2)["error"]["kind"] == "not_found"


def test_nothing_is_written_into_the_cache(cached):
    Path("link").symlink_to(cached)
    for output in (FOLDER, cached, "link", f"{cached}/model.safetensors", f"{cached}/new/m.npz"):
        assert "lies in the Hugging Face cache" in error_of("convert", ID, output, "--force")
    for words in (["report", ID], ["match", ID, ID]):
        assert "lies in the Hugging Face cache" in error_of(*words, "-o", f"{cached}/a.html")


@pytest.mark.parametrize(
    "words", ["show ID w", "verify ID", "match m ID", "average ID m -o out", "report m ID -o out"]
)
def test_every_command_says_which_snapshot_it_opened(cached, words):
    Path("m").write_bytes(weights(1))
    done = run(*words.replace("ID", ID).split())
    assert commit_of("main") in done.stdout + done.stderr


def test_a_vocabulary_in_a_cached_model(download):
    table = save({"w": np.float32([[1, 1], [2, 2]])})
    download({"model.safetensors": table, "vocab.txt": b"a\nb\n"})
    Path("new.txt").write_text("b\na\n")
    run("graft", ID, "--into", ID, "--vocab", "w", f"{ID}/vocab.txt", "new.txt", "-o", "out")
    assert value_of("out") == 2
