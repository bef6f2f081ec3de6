from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from deconfuse import InputError
from deconfuse.experiments.data import FASHION, MNIST


@pytest.fixture
def server(makers, monkeypatch):
    """Serves MNIST from this process. `lost` bytes of each file never arrive."""
    monkeypatch.setenv("no_proxy", "*")
    folder = makers("mnist")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            if not (path := folder / self.path[1:]).exists():
                self.send_error(404)
                return
            content = path.read_bytes()
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) - server.lost])

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.lost, server.folder = [], 0, folder
        server.source = replace(MNIST, address=f"http://127.0.0.1:{server.server_port}/")
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_files_are_downloaded_once(server):
    notices = []
    assert [len(server.source.load(None, notices.append).x) for _ in range(2)] == [144, 144]
    assert len(server.asked) == len(notices) == 4


def test_a_broken_download_is_not_kept(server, tmp_path):
    server.lost = 10
    with pytest.raises(InputError, match=r"Cannot download .*train-images.*--data"):
        server.source.load(None)
    assert not list((tmp_path / "cache/data").iterdir())
    server.lost = 0
    assert server.source.load(None).n_train == 96


def test_a_file_that_the_server_lacks_is_named(server):
    (server.folder / "t10k-images-idx3-ubyte.gz").unlink()
    with pytest.raises(InputError, match=r"t10k-images.*404"):
        server.source.load(None)


def test_a_damaged_file_in_the_cache_is_named(server, tmp_path):
    server.source.load(None)
    (tmp_path / "cache/data/train-labels-idx1-ubyte.gz").write_bytes(b"?")
    with pytest.raises(InputError, match=r"train-labels.* is damaged.*Delete it"):
        server.source.load(None)


def test_nothing_is_downloaded_when_a_folder_is_given(server, tmp_path):
    with pytest.raises(InputError, match="lacks train-images"):
        server.source.load(tmp_path / "elsewhere")
    assert not server.asked


def test_data_behind_a_sign_in_must_be_given():
    with pytest.raises(InputError, match=r"signing in.*kaggle.*--data"):
        FASHION.load(None)
