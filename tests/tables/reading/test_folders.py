import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from deconfuse.core.errors import InputError
from deconfuse.tables.columns import hint
from deconfuse.tables.encoding import medium_of
from deconfuse.tables.reading import read_table


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"about {name}")


def test_subfolders_are_the_labels_of_their_images(tmp_path):
    write(
        tmp_path,
        "cat/a.JPG",
        "cat/old/b.png",
        "dog/a.png",
        "new.png",
        "notes.txt",
        "dog/._a.png",
        ".git/x.png",
    )
    table = read_table(tmp_path)
    assert table.columns["label"].tolist() == ["cat", "cat", "dog", None]
    assert table.columns["image"][1] == str(tmp_path / "cat/old/b.png")
    assert "1 file" in str(table.notices[0])


def test_text_files_are_read_as_text_however_short(tmp_path):
    write(tmp_path, "good/1.txt", "bad/1.txt")
    table = read_table(tmp_path)
    assert table.columns["text"].tolist() == ["about bad/1.txt", "about good/1.txt"]
    assert medium_of(table.columns["text"]) == "text"


def test_a_folder_without_examples_is_refused(tmp_path):
    write(tmp_path, "notes.md")
    with pytest.raises(InputError, match="one subfolder"):
        read_table(tmp_path)


def test_parquet_keeps_images_as_bytes_and_knows_its_folder(tmp_path):
    png = b"\x89PNG\xff"
    pq.write_table(
        pa.table({"plain": [png, None], "record": [{"bytes": png, "path": "a"}, None]}), tmp_path / "t"
    )
    columns = read_table(tmp_path / "t").columns
    assert columns["plain"].tolist() == [png, None]
    assert [medium_of(values) for values in columns.values()] == ["image", "image"]
    assert hint(columns["plain"], "folder") == str(tmp_path)
