import pytest

from deconfuse.core.files import whole_file, whole_folder


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def interrupted(writer, name=""):
    with writer as staged:
        (staged / name).write_text("half")
        raise KeyboardInterrupt


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        interrupted(whole_file(tmp_path / "a"))
    assert contents(tmp_path) == {"a": "old"}


def test_an_interrupted_folder_never_appears(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        interrupted(whole_folder(tmp_path / "run"), "a")
    assert contents(tmp_path) == {}


def test_a_replaced_file_keeps_its_links_and_permissions(tmp_path):
    (tmp_path / "a").touch(0o600)
    (tmp_path / "link").symlink_to("a")
    with whole_file(tmp_path / "link") as staged:
        staged.write_text("new")
    assert contents(tmp_path) == {"a": "new", "link": "new"}
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


def test_a_replaced_folder_loses_stale_results_and_keeps_other_files(tmp_path):
    for name in ("model", "stale", "notes"):
        (tmp_path / name).write_text("old")
    with whole_folder(tmp_path, replaces=["model", "stale"]) as staged:
        (staged / "model").write_text("new")
    assert contents(tmp_path) == {"model": "new", "notes": "old"}
