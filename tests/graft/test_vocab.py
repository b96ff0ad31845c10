"""Rows move with their tokens."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import torch

import tensorgraft as tg
from support.arrays import assert_same, counting
from support.command import run
from support.grafting import graft, prepare, with_adam

OLD = ["[PAD]", "a", " a", "", "é", "#"]
NEW = ["[PAD]", "é", "new", "", "a ", " a", "a"]
ROWS = np.array([0, 4, -1, 3, -1, 2, 1])
TABLE, FRESH = counting(6, 2), counting(7, 2, start=500)
VOCAB = "--vocab 'emb*' old.txt new.txt"


def moved(table, fill):
    return np.where(ROWS[:, None] >= 0, table[ROWS], fill).astype(np.float32)


@pytest.fixture(autouse=True)
def vocabularies(in_temporary_directory):
    Path("old.txt").write_text("\n".join(OLD) + "\n", "utf-8")
    Path("new.txt").write_text("\n".join(NEW) + "\n", "utf-8")


@pytest.mark.parametrize(
    ("fill", "value"), [("zeros", 0), ("init", FRESH), ("mean", TABLE.mean(0))]
)
def test_rows_columns_and_slots_move(fill, value):
    prepare(
        with_adam({"emb": TABLE}) | {"emb_t": TABLE.T, "emb_bias": TABLE[:, 0]},
        with_adam({"emb": FRESH}) | {"emb_t": FRESH.T, "emb_bias": FRESH[:, 0]},
    )
    outcome = graft(f"{VOCAB} --fill {fill}")
    table = moved(TABLE, value)
    slot = moved(TABLE + 100, FRESH + 100)
    assert_same(
        outcome.values, {"emb": table, "emb/Adam": slot, "emb_t": table.T, "emb_bias": table[:, 0]}
    )
    assert set(outcome.statuses.values()) == {"resized"}
    assert outcome.report["coverage"] == pytest.approx(5 / 7)


def test_repeats_pair_up_in_turn_and_then_stay_with_the_last():
    Path("old.txt").write_text("a\nx\nx\nb\n")
    Path("new.txt").write_text("x\nx\nx\nx\na\n")
    prepare({"emb": counting(4, 2)}, {"emb": counting(5, 2)})
    assert_same(graft(VOCAB).values, {"emb": counting(4, 2)[[1, 2, 2, 2, 0]]})


def test_it_is_what_tensorflow_remaps():
    rng = np.random.default_rng(0)
    for name, count in ("old.txt", 3000), ("new.txt", 3500):
        Path(name).write_text("".join(f"t{i}\n" for i in rng.permutation(4000)[:count]))
    prepare({"emb": counting(3000, 8)}, {"emb": counting(3500, 8)})
    remapping, _ = tf.raw_ops.GenerateVocabRemapping(
        new_vocab_file="new.txt", old_vocab_file="old.txt", new_vocab_offset=0, num_new_vocab=3500
    )
    expected = tf.raw_ops.LoadAndRemapMatrix(
        ckpt_path="./old",
        old_tensor_name="emb",
        row_remapping=remapping,
        col_remapping=tf.zeros([0], tf.int64),
        initializing_values=tf.zeros(8 * np.count_nonzero(remapping < 0)),
        num_rows=3500,
        num_cols=8,
    )
    assert_same(graft(f"{VOCAB} --max-memory 16KiB").values, {"emb": expected})


IDS = {token: i for i, token in reversed(list(enumerate(OLD)))}
LINES = "\n".join(OLD)
TOKENIZER = {
    "added_tokens": [{"id": 0, "content": "[PAD]"}, {"id": 5, "content": "#"}],
    "model": {"vocab": [[token, -1.5] for token in OLD[:5]]},
}
SPELLINGS = {
    "no final newline": LINES.encode(),
    "BOM and CRLF": (LINES + "\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": (LINES + "\n").encode("utf-16"),
    "SentencePiece": "".join(f"{token}\t-{i}.5\n" for i, token in enumerate(OLD)).encode(),
    "blank lines at the end": (LINES + "\n\n  \n").encode(),
    "trailing spaces": (LINES + "\n").replace("\n", " \t\n").encode(),
    "ids, untidy": (
        "token\tid\r\n# by id\r\n" + "".join(f"{t}\t{i} \r\n" for t, i in IDS.items()) + "\r\n"
    ).encode(),
    "ids after a space": "".join(f"{token} {i}\n" for token, i in IDS.items()).encode(),
    "JSON with a comment": f"{json.dumps(IDS)[:-1]}, // ours\n}}".encode(),
    "vocab.json": json.dumps(IDS).encode(),
    "JSON in UTF-16": json.dumps(IDS, indent=1, ensure_ascii=False).encode("utf-16"),
    "list": json.dumps(OLD).encode(),
    "tokenizer.json": json.dumps(TOKENIZER).encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_vocabularies_as_people_save_them(spelling):
    Path("old.txt").write_bytes(SPELLINGS[spelling])
    prepare({"emb": TABLE}, {"emb": FRESH})
    assert_same(graft(VOCAB).values, {"emb": moved(TABLE, 0)})


def test_padded_tables_and_other_axes():
    prepare({"emb": counting(8, 2)}, {"emb": counting(9, 3)})
    assert graft(VOCAB, code=1).statuses == {"emb": "mismatch"}
    outcome = graft(f"{VOCAB} --resize emb --fill zeros --vocab-offset 0")
    rows = np.concatenate([moved(TABLE, 0), counting(8, 2)[6:]])
    assert_same(outcome.values, {"emb": np.pad(rows, [(0, 0), (0, 1)])})


def test_vocabularies_that_do_not_fit_are_refused():
    prepare({"emb": TABLE[:5]}, {"emb": FRESH})
    assert "6 -> 7 tokens" in graft(VOCAB, code=1).report["tensors"][0]["detail"]
    for text, message in (
        ("x\ny\n", "no token in common"),
        ("", "no tokens"),
        ('{"a":-1}', "no row"),
        ('{\n "a": 0, # first\n "b": 1\n}', "// instead of #"),
    ):
        Path("old.txt").write_text(text)
        assert message in graft(VOCAB, code=2).stderr


def test_a_live_model_with_a_tied_output_layer():
    model = torch.nn.ModuleDict(
        {"emb": torch.nn.Embedding(7, 2), "head": torch.nn.Linear(2, 7, False)}
    )
    model.head.weight = model.emb.weight
    tg.restore(model, {"emb.weight": TABLE}, vocab={"head.*": ("old.txt", Path("new.txt"))})
    np.testing.assert_array_equal(model.head.weight.detach(), moved(TABLE, TABLE.mean(0)))


def test_the_resize_edit_counts_as_a_resize():
    prepare(with_adam({"emb": TABLE}), with_adam({"emb": FRESH}))
    Path("rules").write_text("resize emb 7,_")
    by_edit, by_option = graft("--rules rules --fill mean"), graft("--resize emb --fill mean")
    assert by_edit.report | {"edited": []} == by_option.report
    assert_same(by_edit.values, by_option.values)
    assert_same(graft(f"--rules rules {VOCAB}").values, graft(VOCAB).values)


def test_tied_sources_with_equal_integers_and_other_scales_differ():
    def quantized(scale):
        return torch.quantize_per_tensor(torch.from_numpy(TABLE) * scale, scale, 0, torch.qint8)

    torch.save(dict.fromkeys("ab", quantized(1.0)), "new.pt")
    for scale, status in (1.0, "restored"), (2.0, "mismatch"):
        torch.save({"a": quantized(1.0), "b": quantized(scale)}, "old.pt")
        assert {tensor.status for tensor in tg.graft("old.pt", "new.pt").tensors} == {status}


def test_an_output_layer_that_does_not_move_stops_the_graft():
    prepare({"emb": TABLE, "head": TABLE}, {"emb": FRESH, "head": FRESH})
    (choice,) = graft(f"{VOCAB} --resize head", code=1).report["choices"]
    assert choice["options"][0]["flags"] == ["--vocab head old.txt new.txt"]


def test_a_column_of_ids_counts_rather_than_the_order_of_lines():
    Path("old.txt").write_text("b\t1\na\t0\nc\t2\n")
    Path("new.txt").write_text("c\na\nb\n")
    prepare({"emb": counting(3, 2)}, {"emb": counting(3, 2, start=500)})
    assert_same(graft(VOCAB).values, {"emb": counting(3, 2)[[2, 0, 1]]})


def test_a_kernel_whose_tokens_may_be_on_either_axis_is_a_mismatch():
    Path("old.txt").write_text("a\nb\nc\n")
    Path("new.txt").write_text("c\na\nb\n")
    prepare({"emb": counting(6, 4)}, {"emb": counting(6, 4)})
    assert graft(VOCAB, code=1).statuses == {"emb": "mismatch"}


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a\t1\nb\t2\nc\t3\n", [3, 1, 2]),
        ("b\t3\na\t0\nc\t2\n", [2, 0, 3]),
        ("a\t30\nb\t20\nc\t1\n", [2, 0, 1]),
        ("a\t9\nb\t9\nc\t1\n", [2, 0, 1]),
        ("a\t0\n\nb\t-1\n\nc\t-2\n", [2, 0, 1]),
    ],
)
def test_ids_may_have_gaps_and_counts_are_no_ids(text, rows):
    Path("old.txt").write_text(text)
    Path("new.txt").write_text("c\na\nb\n")
    prepare({"emb": counting(max(rows) + 1, 2)}, {"emb": counting(3, 2, start=500)})
    assert_same(graft(VOCAB).values, {"emb": counting(4, 2)[rows]})


def test_sentencepiece_tokens_may_hold_line_ends():
    tokens = ["<unk>", ";\r", "\n", "a", "\n\n", "\r", "\t", "b", "c"]
    Path("old.txt").write_bytes("".join(f"{t}\t-{i}\n" for i, t in enumerate(tokens)).encode())
    Path("new.txt").write_text(json.dumps(tokens[::-1]))
    prepare({"emb": counting(9, 2)}, {"emb": counting(9, 2, start=500)})
    assert_same(graft(VOCAB).values, {"emb": counting(9, 2)[::-1]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\t0\né\nb\t-2\n", "line 2 lacks"),
        ("".join(f"t{i}\t{min(i, 18)}\n" for i in range(20)), "line 20 repeats"),
        ("a\t3\né\t2\n#\t1\n", "both fit a table of 6 rows"),
        ("a 70\né 50\n", "line 1 and all others"),
    ],
)
def test_an_ambiguous_vocabulary_is_refused_with_its_line(text, message):
    Path("old.txt").write_text(text, "utf-8")
    prepare({"emb": TABLE}, {"emb": FRESH})
    assert message in graft(VOCAB, code=2).stderr


ITEMS = ["700", "300", "Paris, TX", 'say "hi"', "500"]
NUMBERS = ["700", "300", "900", "100", "500"]
ORDER = [3, 0, 4, 1, 2]


def written(rows, header=None, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows] if header else rows)
    return text.getvalue()


def pairs_of(tokens, flip=False):
    rows = [(token, row) for row, token in enumerate(tokens)]
    return [rows[i][::-1] if flip else rows[i] for i in ORDER]


TABLES = {
    "commas": lambda tokens: written(pairs_of(tokens)),
    "the row first": lambda tokens: written(pairs_of(tokens, True), delimiter="\t"),
    "semicolons": lambda tokens: (
        "sep=;\n" + written(pairs_of(tokens), ["item", "row"], delimiter=";")
    ),
    "all in quotes": lambda tokens: written(
        pairs_of(tokens, True), ["id", "token"], quoting=csv.QUOTE_ALL
    ),
    "a header behind #": lambda tokens: (
        "# row\titem id\n" + written(pairs_of(tokens, True), delimiter="\t")
    ),
    "another header": lambda tokens: written(pairs_of(tokens), ["sku", "position"]),
    "pandas": lambda tokens: written(
        [(i, t, 9 - i) for i, t in enumerate(tokens)], ["", "item_id", "count"]
    ),
    "counts": lambda tokens: written(
        [(t, 90 - i) for i, t in enumerate(tokens)], ["token", "count"]
    ),
    "csv on Windows": lambda tokens: written(pairs_of(tokens), lineterminator="\r\r\n"),
    "a pandas series": lambda tokens: written(enumerate(tokens), ["", "0"]),
    "one column": lambda tokens: written([[token] for token in tokens], ["item_id"]),
}


@pytest.mark.parametrize("tokens", [ITEMS, NUMBERS], ids=["words", "numbers"])
@pytest.mark.parametrize("table", TABLES)
def test_tables_as_people_save_them(table, tokens):
    Path("old.csv").write_text(TABLES[table](tokens), newline="")
    Path("new.json").write_text(json.dumps(tokens[::-1]))
    prepare({"emb": counting(5, 2)}, {"emb": counting(5, 2, start=500)})
    assert_same(graft("--vocab emb old.csv new.json").values, {"emb": counting(5, 2)[::-1]})


def test_a_series_whose_tokens_count_from_one_is_not_taken_for_line_numbers():
    (
        Path("old.txt").write_text(",0\n1,0\n2,1\n3,2\n"),
        Path("new.txt").write_text(",0\n3,0\n1,1\n2,2\n"),
    )
    prepare({"emb": counting(3, 2)}, {"emb": counting(3, 2, start=500)})
    assert_same(graft(VOCAB).values, {"emb": counting(3, 2)[[2, 0, 1]]})


@pytest.mark.parametrize(
    ("name", "flags", "rows"),
    [
        ("item/embedding_weights", "", [2, 0, 1, 3]),
        ("item/embeddings", "", [0, 3, 1, 2]),
        ("item.weight", "--vocab-offset 1", [0, 3, 1, 2]),
        ("item.weight", "--vocab-offset item*=0", [2, 0, 1, 3]),
        ("item.weight", "", None),
    ],
)
def test_the_row_for_unknown_tokens_moves_too(name, flags, rows):
    Path("old.txt").write_text("a\nb\nc\n"), Path("new.txt").write_text("c\na\nb\n")
    np.savez("old", **{name: counting(4, 2)}), np.savez("new", **{name: -counting(4, 2)})
    words = ["old.npz", "--into", "new.npz", "--vocab", name, "old.txt", "new.txt", *flags.split()]
    done = run("graft", *words, "-o", "out.npz", code=0 if rows else 1)
    if rows:
        assert np.load("out.npz")[name].tolist() == counting(4, 2)[rows].tolist()
    else:
        assert "--vocab-offset item.weight=1" in done.stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\né\n".encode("cp1252"), "not UTF-8"),
        ("あ\na\nb\n".encode("utf-16-le"), "UTF-16"),
        (b"PK\x03\x04workbook", "workbook"),
        ("\n".join(["token", *OLD[:5]]).encode(), "the header 'token'"),
        (b"0,1\n1,2\n2,0\n3,3\n4,4\n5,5\n", "header `token,row`"),
    ],
)
def test_a_file_that_cannot_be_trusted_says_how_to_settle_it(content, message):
    Path("old.txt").write_bytes(content)
    prepare({"emb": TABLE}, {"emb": FRESH})
    assert message in graft(VOCAB, code=2).stderr
