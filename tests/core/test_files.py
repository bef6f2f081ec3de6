import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from deconfuse.core.errors import InputError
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


def test_a_file_that_another_run_wrote_meanwhile_stays(tmp_path):
    with pytest.raises(InputError, match="Another run"), whole_file(tmp_path / "a", overwrite=False) as slow:
        slow.write_text("slow"), (tmp_path / "a").write_text("quick")
    assert contents(tmp_path) == {"a": "quick"}


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", [".", "new"])
def test_runs_that_end_together_never_mix_their_files(tmp_path, name, overwrite):
    names, barrier = [f"file{i}" for i in range(30)], threading.Barrier(4)

    def run(text):
        with whole_folder(tmp_path / name, overwrite=overwrite) as staged:
            for file in names:
                (staged / file).write_text(text)
            barrier.wait()

    with ThreadPoolExecutor(4) as pool:
        errors = [run.exception() for run in [pool.submit(run, text) for text in "abcd"]]
    assert [type(error) for error in errors if error] == [InputError] * (0 if overwrite else 3)
    folders = [tmp_path / name, *(tmp_path / name).glob("other-run-*")]
    texts = ["".join({(folder / file).read_text() for file in names}) for folder in folders]
    assert sorted(texts) == list("abcd") or (overwrite and len(texts) == len(texts[0]) == 1)
    assert not list(tmp_path.rglob(".deconfuse-*"))


def test_a_killed_run_s_lock_is_outwaited(tmp_path, monkeypatch):
    monkeypatch.setattr("deconfuse.core.files.LOCK_SECONDS", 0.05)
    (tmp_path / ".deconfuse-lock").mkdir()
    with whole_folder(tmp_path) as staged:
        (staged / "a").write_text("new")
    assert contents(tmp_path) == {"a": "new"}
