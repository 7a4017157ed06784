import onnx
import pytest

from onnxfix.storage.read import read
from onnxfix.verify import verdict


@pytest.fixture
def repairs_to(monkeypatch, tmp_path_factory):
    """Has `--verify` judge the given model, as if a repair had made it."""
    verify = verdict.verify

    def swap(model):
        path = tmp_path_factory.mktemp("swapped") / "model.onnx"
        onnx.save(model, path)
        monkeypatch.setattr(verdict, "verify", lambda old, _, run: verify(old, read(path), run))

    return swap
