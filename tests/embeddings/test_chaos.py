"""Random exports, switches, prunes and kills, while readers check that no lookup mixes versions.

CHAOS_SEEDS=1,2,3 and CHAOS_STEPS=1000 run more. A seed fixes the commands and the bytes after which
each is killed, but not how those that run at once interleave.
"""

import contextlib
import os
import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorgraft as tg
from support.command import PROGRAM
from support.daily_tables import Trained, row_keys
from support.servers import Server, cluster_of_three
from tensorgraft import embeddings

pytestmark = pytest.mark.filterwarnings("ignore::tensorgraft.Note")

SEEDS = [int(seed) for seed in os.environ.get("CHAOS_SEEDS", "1").split(",")]
STEPS = int(os.environ.get("CHAOS_STEPS", "120"))
# What a command may answer when another has got in its way, or an earlier one was killed.
REFUSALS = [
    "began after this one",
    "cannot resume",
    "claim is gone",
    "has expired or was removed",
    "is gone",
    "is incomplete: its export has not finished",
    "is live, and is never pruned",
    "is not staged",
    "there is no",
    "another export has resumed",
]


class Model:
    """Three tables and a dense tensor. `days` has what lookups must give for each step."""

    def __init__(self, seed):
        kinds = {"d": "dense", "k": "keyed", "s": "strings"}
        self.tables = {name: Trained(kind, 2500, 8, seed) for name, kind in kinds.items()}
        self.days = []

    def train(self, chance):
        tensors = {"day.bias": np.float32([len(self.days)])}
        for name, table in self.tables.items():
            if chance.random() < 0.85:
                table.change(chance.choice([1, 50, 50, 50, len(table.ids) * 2 // 3]))
                table.remove(chance.randrange(8))
                table.add(chance.randrange(8))
                if table.kind != "dense":
                    table.bring_back(chance.randrange(3))
            tensors |= {name + key[1:]: value for key, value in table.tensors().items()}
        self.days.append({name: table.expected() for name, table in self.tables.items()})
        tg.save(tensors, f"day{len(self.days) - 1}", to="tf", sync=False)

    def assert_whole(self, reader):
        assert reader.dense()["day.bias"] == [reader.step]
        for name, (ids, rows, found) in self.days[reader.step].items():
            answer = reader.lookup(name, ids)
            np.testing.assert_array_equal(answer.found, found)
            np.testing.assert_array_equal(answer.rows, rows)


def keep_reading(url, model, stop):
    """Returns the steps that it saw. A following reader may never fail."""
    reader, steps = embeddings.Reader(url, follow=True), set()
    while not stop.wait(0.005):
        for name in model.tables:
            # The first day's ids are soon partly changed and partly removed.
            asked = model.days[0][name][0][::3]
            answer = reader.lookup(name, asked)
            ids, rows, found = model.days[reader.step][name]
            place = {one: i for i, one in enumerate(ids)}
            places = [place[one] for one in asked]
            np.testing.assert_array_equal(answer.found, found[places])
            np.testing.assert_array_equal(answer.rows, rows[places])
            steps.add(reader.step)
    return steps


def random_command(chance, model, url):
    def some_version():
        return ["--version", chance.choice(embeddings.versions(url)).name]

    action = chance.choices(
        ["delta", "full", "resume", "promote", "rollback", "prune"], [10, 1, 2, 3, 2, 6]
    )[0]
    if action in ("promote", "rollback"):
        return [action, url, *(some_version() if chance.random() < 0.2 else [])]
    if action == "prune":
        return [action, url, *chance.choice([["--keep", "1"], ["--keep", "3"], [], some_version()])]
    if action != "resume":
        model.train(chance)
    day = len(model.days) - 1
    words = ["export", f"day{day}", url, "--step", str(day), "--dense", "day.*"]
    words += {"delta": ["--delta"], "full": [], "resume": ["--delta", "--resume"]}[action]
    words += ["--layout", "blocks"] if day % 16 < 4 else []
    return words + (["--stage"] if chance.random() < 0.25 else [])


def run_and_perhaps_kill(words, nodes, budget):
    """Kills the command once the servers have received `budget` more bytes, unless that is None."""

    def received():
        return sum(node.db.info("stats")["total_net_input_bytes"] for node in nodes)

    start = received()
    command = [PROGRAM, "embeddings", *words]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while budget is not None and process.poll() is None:
            if received() - start > budget:
                process.kill()
        errors = process.communicate()[1].decode()
    assert process.returncode in (0, -9) or any(r in errors for r in REFUSALS), errors
    return process.returncode


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("deployment", ["server", "cluster"])
def test_every_lookup_is_wholly_one_version(deployment, seed):
    chance, model, stop = random.Random(seed), Model(seed), threading.Event()
    with contextlib.ExitStack() as stack:
        if deployment == "cluster":
            nodes = stack.enter_context(cluster_of_three())
        else:
            nodes = [stack.enter_context(Server())]
        url = nodes[0].url
        model.train(chance)
        embeddings.export("day0", url, step=0, dense="day.*")
        pool = stack.enter_context(ThreadPoolExecutor(4))
        reading = pool.submit(keep_reading, url, model, stop)
        stack.callback(stop.set)

        codes = []
        for _ in range(STEPS):
            jobs = [
                (
                    random_command(chance, model, url),
                    chance.choice([None, None, 2 ** chance.uniform(9, 18)]),
                )
                for _ in range(chance.choice([1, 1, 2, 3]))
            ]
            running = [pool.submit(run_and_perhaps_kill, words, nodes, at) for words, at in jobs]
            codes += [job.result() for job in running]
            assert not reading.done(), reading.result()
            assert embeddings.status(url).problems == []
            complete = [one for one in embeddings.versions(url) if one.state == "complete"]
            model.assert_whole(embeddings.Reader(url, chance.choice(complete).name))
        stop.set()
        assert len(reading.result()) > STEPS // 10
        assert codes.count(-9) > STEPS // 10

        for version in embeddings.versions(url):
            if version.state == "complete":
                model.assert_whole(embeddings.Reader(url, version.name))
        model.train(chance)
        day = len(model.days) - 1
        embeddings.export(f"day{day}", url, step=day, dense="day.*")
        embeddings.prune(url, keep=1)
        assert len(row_keys(nodes)) == 1 + sum(len(table.ids) for table in model.tables.values())
