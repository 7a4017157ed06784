import onnx
import pytest

from onnxfix.storage.read import read
from onnxfix.verify import child, verdict
from onnxfix.verify.runtime import Failure, Runner


@pytest.fixture
def in_process(monkeypatch):
    """Runs the child's loaders here, which saves importing onnxruntime for each copy of a model."""

    def ask(runner, request, loaded):
        try:
            if loaded:
                return list(runner.loaded(request))
            runner.loaded = child._load(*request)
        except Exception as error:
            return Failure("does not run" if loaded else "does not load", str(error), loaded)

    def load(runner):
        if hasattr(runner, "loaded") and not runner.job.reloads:
            return None
        return ask(runner, (str(runner.job.path), runner.job.runtime, runner.job.outputs), False)

    monkeypatch.setattr(Runner, "_ask", ask)
    monkeypatch.setattr(Runner, "_load", load)


@pytest.fixture
def repairs_to(monkeypatch, tmp_path_factory):
    """Has `--verify` judge the given model, as if a repair had made it."""
    verify = verdict.verify

    def swap(model):
        path = tmp_path_factory.mktemp("swapped") / "model.onnx"
        onnx.save(model, path)
        monkeypatch.setattr(verdict, "verify", lambda old, _, run: verify(old, read(path), run))

    return swap
