"""One table in every form that people keep it in."""

import gzip
import os
import pickle
import struct

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from orchestrator.datasets import convert
from orchestrator.datasets.opening import open_dataset
from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import Reading
from tests.support.fast import examples
from tests.support.tables import matrix_of

CHANCE = np.random.default_rng(0)
PIXELS, Y = CHANCE.integers(0, 256, (30, 4, 5), np.uint8), np.repeat(np.arange(3, dtype=np.uint8), 10)
X = PIXELS.reshape(30, -1)
TABLE = np.column_stack([X, Y])
NAMES = [f"p{n}" for n in range(20)]
FRAME = pd.DataFrame(TABLE, columns=[*NAMES, "kind"])


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


def as_idx(path):
    path.with_name("t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(Y)))
    path.write_bytes(gzip.compress(idx(PIXELS)))


def as_pictures(folder):
    for number, (pixels, label) in enumerate(zip(PIXELS, Y, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / str(label) / f"{number:02}.png")
    (folder / "0/.DS_Store").touch()


def with_labels(name, save):
    def write(path):
        np.savetxt(path, X)
        save(path.with_name(name))
        return Reading(labels_file=str(path.with_name(name)))

    return write


FORMS = {
    "numpy.txt": lambda path: np.savetxt(path, TABLE),
    "numpy.csv.gz": lambda path: np.savetxt(path, TABLE, "%6d", header="made by NumPy"),
    "excel.csv": lambda path: FRAME.astype(float).to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig"),
    "indexed.csv": lambda path: FRAME.to_csv(path) or Reading(ignore=("0",)),
    "named.tsv": lambda path: (
        FRAME.assign(note="any text").iloc[:, ::-1].to_csv(path, sep="\t", index=False)
        or Reading(named=("Kind",), columns=tuple(NAMES))
    ),
    "one_hot.csv": lambda path: np.savetxt(path, np.hstack([X, np.eye(3)[Y]]), "%g", ",") or Reading(trailing=3),
    "labels_in_text.txt": with_labels("y.csv", lambda path: FRAME["kind"].to_csv(path, index=False)),
    "labels_in_npy.txt": with_labels("y.npy", lambda path: np.save(path, Y)),
    "plain.npy": lambda path: np.save(path, TABLE),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(TABLE, ">f8")),
    "records.npy": lambda path: np.save(path, FRAME.to_records(index=False)),
    "pair.npz": lambda path: np.savez_compressed(path, y=Y, X=PIXELS),
    "keras.npz": lambda path: np.savez(path, x_train=X, y_train=Y, x_test=X) or Reading(arrays=("x_train", "y_train")),
    "columns.parquet": lambda path: pl.DataFrame(TABLE).write_parquet(path),
    "lists.parquet": lambda path: pl.DataFrame({"x": X.tolist(), "y": Y.astype(str)}).write_parquet(path),
    "t10k-images-idx3-ubyte.gz": as_idx,
    "pictures": as_pictures,
}


@pytest.mark.parametrize("name", FORMS)
def test_the_same_table_in_any_form_gives_the_same_matrix(tmp_path, name):
    dataset = open_dataset(tmp_path / name, FORMS[name](tmp_path / name) or Reading())
    assert (dataset.classes, dataset.counts) == (("0", "1", "2"), (10, 10, 10))
    assert matrix_of(dataset).tolist() == TABLE.tolist()


def test_a_long_text_file_reads_as_numpy_reads_it_and_a_late_mistake_has_its_line(tmp_path):
    table, path = np.column_stack([CHANCE.normal(size=(60_000, 8)), np.arange(60_000) % 7]), tmp_path / "long.txt"
    np.savetxt(path, table)
    assert path.stat().st_size > 12 << 20
    assert np.allclose(matrix_of(open_dataset(path, Reading())), table, rtol=2e-7, atol=0)
    table[54_320, 2] = np.nan
    np.savetxt(path, table)
    with pytest.raises(DataError, match="column 3") as caught:
        open_dataset(path, Reading())
    assert caught.value.line == 54_321


@pytest.mark.parametrize("protocol", [None, 2, 4, 5])
def test_cifar_batches_are_read_in_either_form(tmp_path, protocol):
    planes, labels = CHANCE.integers(0, 256, (6, 3072), np.uint8), [9, 0, 3, 3, 0, 9]
    for number, rows in ((1, slice(0, 4)), (2, slice(4, 6))):
        if protocol:
            batch = {b"data": planes[rows].copy(), b"labels": labels[rows]}
            (tmp_path / f"data_batch_{number}").write_bytes(pickle.dumps(batch, protocol))
        else:
            np.column_stack([np.uint8(labels[rows]), planes[rows]]).tofile(tmp_path / f"data_batch_{number}.bin")
    (tmp_path / "batches.meta.txt").write_text("\n".join("abcdefghij") + "\n\n")
    dataset = open_dataset(tmp_path, Reading())
    assert (dataset.shape, dataset.classes, dataset.counts) == ((32, 32, 3), ("a", "d", "j"), (2, 2, 2))
    assert matrix_of(dataset)[1, :3].tolist() == planes[1, ::1024].tolist()
    assert matrix_of(open_dataset(tmp_path, Reading(channels_first=True)))[:, :-1].tolist() == planes.tolist()


def test_no_code_runs_from_a_pickle_or_an_array_of_objects(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({b"data": Call()}))
    np.save(tmp_path / "objects.npy", np.array([[Call(), 1]], object))
    for name, message in (("data_batch_1", r"would run \w+\.mkdir"), ("objects.npy", "holds object")):
        with pytest.raises(DataError, match=message):
            open_dataset(tmp_path / name, Reading())
    assert not (tmp_path / "ran").exists()


def test_pictures_of_other_sizes_need_a_size_and_a_damaged_one_is_named(tmp_path):
    as_pictures(tmp_path)
    Image.new("RGB", (16, 16), (200, 100, 0)).save(tmp_path / "2/zz.JPG", quality=100)
    with pytest.raises(DataError, match="16x16, and the first is 4x5") as caught:
        open_dataset(tmp_path, Reading())
    assert caught.value.file.endswith("zz.JPG")
    dataset = open_dataset(tmp_path, Reading(image=(2, 2)))
    assert dataset.shape == (2, 2, 3) and matrix_of(dataset)[-1, :3] == pytest.approx([200, 100, 0], abs=2)
    (tmp_path / "1/notes.txt").write_text("text")
    with pytest.raises(DataError, match="not a whole JPEG or PNG"):
        open_dataset(tmp_path, Reading(image=(2, 2)))


HOLED = np.where((np.arange(30) == 6)[:, None] & (np.arange(21) == 2), np.nan, TABLE)


@pytest.mark.parametrize(
    ("name", "write", "line", "message"),
    [
        ("a.npy", lambda path: np.save(path, HOLED), 7, "column 3: the cell is empty or NaN"),
        ("a.parquet", lambda path: pl.DataFrame(HOLED).fill_nan(None).write_parquet(path), 7, "column 3"),
        ("a.parquet", lambda path: pl.DataFrame({"x": [[1, 2], [3]], "y": [0, 1]}).write_parquet(path), 2, "list"),
        ("a.npz", lambda path: np.savez(path, x=X, y=Y[1:]), 1, "30 rows of features and 29 labels"),
        ("a.npz", lambda path: np.savez(path, a=X, b=Y), 1, "holds the arrays a, b"),
        ("a.npy", lambda path: np.save(path, PIXELS), 1, "no labels"),
        ("a.gz", lambda path: path.write_bytes(gzip.compress(b"1,2\n" * 99)[:-9]), 1, "damaged"),
        ("a.idx", lambda path: path.write_bytes(idx(TABLE)[:-1]), 1, "ends before"),
        ("a.txt", with_labels("y.txt", lambda path: np.savetxt(path, Y[1:])), 1, "29 labels for 30 rows"),
    ],
)
def test_a_damaged_or_ambiguous_file_is_refused_at_its_row(tmp_path, name, write, line, message):
    reading = write(tmp_path / name)
    with pytest.raises(DataError, match=message) as caught:
        open_dataset(tmp_path / name, reading if isinstance(reading, Reading) else Reading())
    assert caught.value.line == line


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=examples(150))
@given(st.sampled_from(["plain.npy", "pair.npz", "columns.parquet"]), st.integers(0, 10_000), st.binary(max_size=4))
def test_any_damage_to_a_binary_file_is_read_or_refused(tmp_path, name, place, patch):
    FORMS[name](path := tmp_path / name)
    content = path.read_bytes()
    place %= len(content)
    path.write_bytes(content[:place] + patch + content[place + max(1, len(patch)) :])
    try:
        assert np.isfinite(matrix_of(open_dataset(path, Reading()))).all()
    except DataError as error:
        assert error.fix


def test_a_file_is_converted_once_whatever_its_name_and_again_when_it_changes(tmp_path, monkeypatch):
    converted, real = [], convert.convert
    monkeypatch.setattr(convert, "convert", lambda path, *rest: converted.append(path.name) or real(path, *rest))
    for name, text in (("a.csv", "71,0\n72,1\n"), ("b.csv", "71,0\n72,1\n"), ("b.csv", "73,0\n72,1\n")):
        (tmp_path / name).write_text(text)
        assert matrix_of(open_dataset(tmp_path / name, Reading()))[0, 0] == int(text[:2])
    assert converted == ["a.csv", "b.csv"]


def test_the_data_command_describes_a_file_or_names_its_mistake(workspace):
    workspace.write("pets.csv", "Pets\n\nkind;weight;age\ncat;4,5;2\ndog;20,25;7\ncat;3,5;1\n")
    found = workspace.json("data", "pets.csv", "--label", "kind")
    assert (found["rows"], found["features"], found["classes"]) == (3, 2, {"cat": 2, "dog": 1})
    assert "66.7%" in workspace.cli("data", "pets.csv", "--label", "kind").stdout
    assert "pets.csv:4: column 1: 'cat' is not a number" in workspace.cli("data", "pets.csv", code=2).stderr
