import sys

import pytest

from onnxfix import cli

pytest.register_assert_rewrite("judges", "files")


@pytest.fixture
def onnxfix_command(monkeypatch, capfd, tmp_path):
    """The command's own entry point in this process, where it starts faster and can be patched."""
    monkeypatch.chdir(tmp_path)
    for name in ("signal.signal", "gc.set_threshold", "gc.freeze"):
        monkeypatch.setattr(name, lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["onnxfix", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code, *capfd.readouterr()

    return run


@pytest.fixture(autouse=True)
def strict_shape_rules(monkeypatch):
    """The product reads an exception in a shape rule as "unknown", which would hide a typo."""
    monkeypatch.setattr("onnxfix.shapes.walk.MALFORMED", ())
