import pytest

torch = pytest.importorskip("torch")

from deconfuse.core.devices import device_for, find_device  # noqa: E402


def test_mps_is_taken_only_by_name(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert find_device("auto").type == device_for("auto", (3, 28, 28), 10**6).type == "cpu"
    assert find_device("mps").type == "mps"
