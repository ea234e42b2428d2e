"""Path resolution and file output."""

import csv
import io
import os
import subprocess
import sys

import pytest

from qdsl.data import format_csv, resolve_data_path, write_atomically
from qdsl.errors import DataError, QdslError


@pytest.fixture
def base_directory(tmp_path):
    directory = tmp_path / "models"
    (directory / "data").mkdir(parents=True)
    (directory / "data" / "prices.csv").touch()
    (tmp_path / "other.csv").touch()
    (directory / "link.csv").symlink_to(tmp_path / "other.csv")
    (directory / "loop.csv").symlink_to(directory / "loop.csv")
    os.mkfifo(directory / "pipe.csv")
    return directory


@pytest.mark.parametrize("name", ["data/prices.csv", "data\\prices.csv", "../models/data/./prices.csv"])
def test_paths_under_base_directory_resolve(base_directory, name):
    assert resolve_data_path(name, base_directory, confined=True) == base_directory / "data" / "prices.csv"


@pytest.mark.parametrize("name", ["../other.csv", "..\\other.csv", "link.csv"])
def test_only_unconfined_path_may_escape_base_directory(base_directory, name):
    assert resolve_data_path(name, base_directory, confined=False) == base_directory.parent / "other.csv"
    with pytest.raises(DataError, match="outside"):
        resolve_data_path(name, base_directory, confined=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("../others.csv", "outside"),
        ("data/Price.csv", r"(?s)no file data/Price.csv.*did you mean prices.csv"),
        ("data", "a directory"),
        ("pipe.csv", "a pipe"),
        ("loop.csv", "loop.csv"),
        ("a\0.csv", "cannot read"),
        ("https://example.invalid/a.csv", "URL"),
    ],
)
def test_invalid_paths_are_rejected(base_directory, name, message):
    with pytest.raises(DataError, match=message):
        resolve_data_path(name, base_directory, confined=True)


def test_confined_path_requires_base_directory(base_directory):
    with pytest.raises(DataError, match="base_dir"):
        resolve_data_path(str(base_directory / "data" / "prices.csv"), None, confined=True)


def test_write_replaces_file_and_preserves_mode(write_file):
    path = write_file("old")
    path.chmod(0o600)
    write_atomically(path, "né")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == ("né".encode(), 0o600)


def test_failed_write_preserves_original_file(write_file, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    path = write_file("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(QdslError, match="No space left"):
        write_atomically(path, b"new")
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_csv_escapes_formulas_but_not_numbers():
    text = format_csv([["=1+1", " @x", "-3", 'a,"b"\r', -3, -0.5, None]])
    assert list(csv.reader(io.StringIO(text, newline=""))) == [["'=1+1", "' @x", "'-3", 'a,"b"\r', "-3", "-0.5", ""]]


def test_saved_labels_are_escaped_for_spreadsheets(tmp_path):
    (tmp_path / "m.qst").write_text('binary b minimize b output o = ["007", "1-2", "Zoë", "A1"]', encoding="utf-8")
    command = [sys.executable, "-m", "qdsl", "run", "m.qst", "--backend", "exact", "--output", "o.csv"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    rows = list(csv.DictReader(io.StringIO((tmp_path / "o.csv").read_text(encoding="utf-8"))))
    assert [row["value"] for row in rows] == ["0", "'007", "'1-2", "Zoë", "A1"]
    assert "\ufeffname" in rows[0]
