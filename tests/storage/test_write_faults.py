"""A fault at each step of writing."""

import errno
import itertools
import multiprocessing
import os
import sys
from pathlib import Path

import pytest
from files import assert_repaired, save, snapshot
from judges import command

import onnxfix
from onnxfix.storage import atomic

STEPS = [(os, "replace"), (os, "fsync"), (Path, "chmod"), (atomic, "_copy"), (atomic, "_fill")]
SCENES = {
    "new folder": (None, "new/out.onnx"),
    "new pair": ("w.bin", "new.onnx"),
    "over a file": (None, "out.onnx"),
    "over a pair": ("w.bin", "out.onnx"),
    "in place": (None, "in.onnx"),
    "in place with data": ("w.bin", "in.onnx"),
}


def prepare(folder, scene):
    data_file, output = SCENES[scene]
    onnxfix.fix_file(save(folder / "old.onnx", 1, "old.bin"), folder / "out.onnx")
    save(folder / "in.onnx", 2, data_file)
    return folder / output


def fail_at(patch, moment, fail):
    """Call `fail` once, at that moment: each step has one before it and one after."""
    clock = itertools.count()

    def guarded(real):
        def step(*arguments):
            if next(clock) == moment:
                fail()
            real(*arguments)
            if next(clock) == moment:
                fail()

        return step

    for owner, name in STEPS:
        patch.setattr(owner, name, guarded(getattr(owner, name)))


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize(
    "error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()]
)
def test_an_error_leaves_everything_as_it_was(scene, error, onnxfix_command, tmp_path):
    def fail():
        raise error

    for moment in itertools.count():
        folder = tmp_path / str(moment)
        output = prepare(folder, scene)
        before = snapshot(folder)
        with pytest.MonkeyPatch.context() as patch:
            fail_at(patch, moment, fail)
            code, _, message = onnxfix_command(folder / "in.onnx", output)
        after = snapshot(folder)
        assert not [name for name in after if Path(name).name.startswith(".")]
        if after != before:  # the last rename was done
            assert_repaired(output, 2)
        else:
            assert not (folder / "new").exists()
            assert (code, "No space left" in message) in ((2, True), (130, False))
        if code == 0:
            break
    assert moment > 4


def killed_run(folder, output, moment):
    fail_at(pytest.MonkeyPatch(), moment, lambda: os._exit(9))
    onnxfix.fix_file(folder / "in.onnx", output)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("scene", SCENES)
def test_a_kill_never_pairs_a_model_with_the_wrong_data(scene, tmp_path):
    for moment in itertools.count():
        folder = tmp_path / str(moment)
        output = prepare(folder, scene)
        before = snapshot(folder)
        process = multiprocessing.get_context("fork").Process(
            target=killed_run, args=(folder, output, moment)
        )
        process.start()
        process.join()
        after, name = snapshot(folder), output.relative_to(folder).as_posix()
        assert set(before.values()) - {before.get(name)} <= {
            *after.values(),
            before["out.onnx.data"],
        }
        if name in after and after[name] == before.get(name) and name == "in.onnx":
            assert before.items() <= after.items()
        elif name in after:
            is_old = (
                name == "out.onnx"
                and after.get("out.onnx.data") == before["out.onnx.data"]
                and after[name] == before[name]
            )
            assert_repaired(output, 1 if is_old else 2)
        else:
            assert name != "in.onnx"
        if process.exitcode == 0:
            break


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX limits")
def test_a_real_size_limit(tmp_path):
    import resource

    output = prepare(tmp_path, "over a pair")
    before = snapshot(tmp_path)
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))  # noqa: E731
    done = command(
        tmp_path / "in.onnx",
        output,
        preexec_fn=limit,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert (done.returncode, "File too large" in done.stderr) == (2, True)
    assert snapshot(tmp_path) == before


def test_the_input_is_replaced_only_after_a_sync(monkeypatch, tmp_path):
    calls, replace = [], os.replace
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("sync"))
    monkeypatch.setattr(os, "replace", lambda *paths: (calls.append("rename"), replace(*paths)))
    onnxfix.fix_file(save(tmp_path / "in.onnx"), tmp_path / "in.onnx")
    assert calls == ["sync", "rename"]
