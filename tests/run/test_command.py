"""The command: exit codes, reports, and many models."""

import json
import os
import subprocess
import sys

import examples
import onnx
import pytest
from files import assert_repaired, save, snapshot
from judges import build, command

from onnxfix.fixers import RULES
from onnxfix.run import many

DEMO, BROKEN, WARNED = (
    examples.MODELS / f"{name}.onnxtxt" for name in ("demo", "contradiction", "any-rank-input")
)


def test_demo_report(tmp_path):
    done = command(DEMO, tmp_path / "out.onnx")
    assert (done.returncode, done.stderr) == (0, "")
    for part in ("split-form", "stale-shape", "[4, 4, 2]", "float[-1, 10]", "float[x_dim0, 10]"):
        assert part in done.stdout
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "code", "status"),
    [
        ([DEMO, "out.onnx"], 0, "fixed"),
        (["--check", DEMO], 1, "faulty"),
        ([WARNED, "out.onnx"], 0, "clean"),
        (["--check", WARNED], 1, "faulty"),
        (["--check", examples.MODELS / "unused-initializer.onnxtxt"], 0, "clean"),
        ([BROKEN, "out.onnx"], 1, "faulty"),
        (["gone.onnx", "out.onnx"], 2, "failed"),
        ([DEMO, "out.onnx", "--no-such-option"], 2, "failed"),
        ([DEMO, "out.onnx", "--input-shape", "2x10"], 0, "fixed"),
        ([DEMO, "out.onnx", "--select", "no-such-rule"], 2, "failed"),
    ],
)
def test_exit_codes_and_json(arguments, code, status, onnxfix_command, tmp_path):
    exit_code, out, _ = onnxfix_command("--format", "json", *arguments)
    record = json.loads(out)
    assert (exit_code, record["status"]) == (code, status)
    assert list(record) == ["input", "output", "status", "findings", "error"]
    assert (record["error"] is not None) == (code == 2)
    assert (
        (record["output"] is not None)
        == (tmp_path / "out.onnx").exists()
        == (code < 2 and "--check" not in arguments)
    )
    for finding in record["findings"]:
        assert list(finding) == ["rule", "severity", "location", "message", "fixed", "details"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([DEMO], "IN and OUT"),
        ([DEMO, "a.onnx", "b.onnx"], "--out-dir"),
        (["--check", "--in-place", DEMO], "only one"),
        ([DEMO, "o.onnx", "--ignore", "split-from"], "split-form"),
        (["--out-dir", "", DEMO], "empty"),
        ([DEMO, "folder/"], "--out-dir"),
        ([DEMO, "o.onnx", "--dim", "N"], "NAME=4"),
        ([DEMO, "o.onnx", "--dim", "N=1"], "x_dim0"),
        ([DEMO, "o.onnx", "--dim", "x_dim0=-1"], "0 or more"),
        ([DEMO, "o.onnx", "--input-shape", "y=1"], "'x'"),
        ([DEMO, "o.onnx", "--target", "gpu"], "openvino"),
        ([DEMO, "o.onnx", "--target", "qnn", "--split", "num-outputs"], "explicit sizes"),
        ([DEMO, "o.onnx", "--opset", "3"], "11"),
        ([DEMO, "o.onnx", "--split", "other"], "--split"),
    ],
)
def test_bad_usage(arguments, cause, onnxfix_command, tmp_path):
    code, _, error = onnxfix_command(*arguments)
    assert (code, snapshot(tmp_path)) == (2, {})
    assert cause in error


def test_rules_are_listed_and_explained(onnxfix_command):
    assert [line.split()[0] for line in onnxfix_command("--list-rules")[1].splitlines()] == list(
        RULES
    )
    assert "4, 4, 2" in onnxfix_command("--explain", "split-style")[1]


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_imports_neither_onnx_nor_numpy(flag):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "onnxfix", flag], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in imported
    assert not imported & {"onnx", "numpy"}


def test_shell_completion():
    request = {
        "_ONNXFIX_COMPLETE": "complete_bash",
        "COMP_WORDS": "onnxfix --target openv",
        "COMP_CWORD": "2",
    }
    assert command(env=os.environ | request).stdout.split() == ["openvino"]


def test_verbose_and_quiet(onnxfix_command, tmp_path):
    nodes = " ".join(f"s{n} = Shape(x)" for n in range(9))
    onnx.save(
        build(f"g (float[2] x) => (float[2] y) {{ {nodes} y = Relu(x) }}"), tmp_path / "in.onnx"
    )
    assert "s8" not in onnxfix_command("in.onnx", "out.onnx")[1]
    assert "s8" in onnxfix_command("in.onnx", "out.onnx", "-v")[1]
    assert onnxfix_command("in.onnx", "out.onnx", "-q") == (0, "", "")
    assert "768" in onnxfix_command(BROKEN, "out.onnx", "-q")[1]


def test_notes_take_one_line_for_each_rule(onnxfix_command, tmp_path):
    unused = ", ".join(f"float w{n} = {{1}}" for n in range(9))
    model = build(f"g (float[-1] x) => (float[N] y) <{unused}> {{ y = Relu(x) }}")
    onnx.save(model, tmp_path / "in.onnx")
    for flags, count in (("", 1), ("--format=github", 1), ("-q", 0), ("-v --format=github", 9)):
        report = onnxfix_command("--check", "in.onnx", *flags.split())[1]
        assert report.count("unused-initializer") == count


def test_names_stay_text(onnxfix_command, tmp_path):
    model, name = examples.model("contradiction"), "[bold]%0A\x1b[2J\n::error::x"
    model.graph.node[0].name = name
    onnx.save(model, tmp_path / "a,b.onnx")
    text = onnxfix_command("--check", "a,b.onnx")[1]
    assert "[bold]%0A\\x1b[2J\\n::error::x" in text
    (line,) = onnxfix_command("--check", "a,b.onnx", "--format", "github")[1].splitlines()
    assert line.startswith(
        "::error file=a%2Cb.onnx,title=contradiction::MatMul '[bold]%250A\\x1b[2J%0A::error"
    )
    record = json.loads(onnxfix_command("--check", "a,b.onnx", "--format", "json")[1])
    assert name in record["findings"][0]["location"]


def test_a_closed_pipe_is_no_traceback(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    line = [sys.executable, "-m", "onnxfix", DEMO, tmp_path / "out.onnx"]
    done = subprocess.run(line, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr, (tmp_path / "out.onnx").exists()) == (0, b"", True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_progress_and_colour(no_color, tmp_path):
    save(tmp_path / "a.onnx"), save(tmp_path / "b.onnx")
    screen, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
    line = [sys.executable, "-m", "onnxfix", "--in-place", tmp_path]
    subprocess.run(line, stdout=terminal, stderr=terminal, env=environment, check=True)
    shown = os.read(screen, 1 << 16).decode(errors="replace")
    os.close(screen), os.close(terminal)
    assert "100%" in shown
    assert ("\x1b[32m" in shown) == (not no_color)


def test_a_tree_is_mirrored_in_a_stable_order(tmp_path):
    names = ["a.onnx", "b/c.ONNX", "b/d/e.onnx", "z.onnx"]
    for seed, name in enumerate(names):
        save(tmp_path / name, seed, "w.bin" if seed == 2 else None)
    (tmp_path / "bad.onnx").write_bytes(b"PK\x03\x04")
    (tmp_path / "notes.txt").write_text("not a model")
    for _ in range(2):  # the second run must not read the first one's output
        done = command("--out-dir", "fixed", ".", "--format", "json", "-j", "3", cwd=tmp_path)
        records = [json.loads(line) for line in done.stdout.splitlines()]
        assert (done.returncode, done.stderr) == (2, "")
        assert [r["input"] for r in records] == [*names[:3], "bad.onnx", names[3]]
    assert set(snapshot(tmp_path / "fixed")) == {*names, "b/d/e.onnx.data"}
    for seed, name in enumerate(names):
        assert_repaired(tmp_path / "fixed" / name, seed)


def test_models_that_share_data_stay_whole_in_place(tmp_path):
    first = save(tmp_path / "a.onnx", data="a.onnx.data")
    (tmp_path / "b.onnx").write_bytes(first.read_bytes())
    done = command("--in-place", tmp_path, first)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "2 models: 2 fixed")
    assert_repaired(first), assert_repaired(tmp_path / "b.onnx")


@pytest.mark.parametrize("out_dir", ["out", "b"])
def test_colliding_outputs_are_refused(out_dir, onnxfix_command, tmp_path):
    save(tmp_path / "a" / "m.onnx", 1), save(tmp_path / "b" / "m.onnx", 2)
    before = snapshot(tmp_path)
    code, _, error = onnxfix_command("--out-dir", out_dir, "a/m.onnx", "b/m.onnx")
    assert (code, snapshot(tmp_path)) == (2, before)
    assert "a/m.onnx" in error and "b/m.onnx" in error


@pytest.mark.skipif(
    sys.platform != "linux" or sys.version_info >= (3, 14), reason="the patch needs fork"
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("die", [os._exit, sys.exit])
def test_a_worker_that_dies_fails_its_model_alone(die, onnxfix_command, monkeypatch, tmp_path):
    def run_file(source, *rest, real=many.run_file):
        return die(9) if source.name == "1.onnx" else real(source, *rest)

    monkeypatch.setattr(many, "run_file", run_file)
    for number in range(5):
        save(tmp_path / "in" / f"{number}.onnx")
    code, out, _ = onnxfix_command("--out-dir", "out", "in", "--format", "json", "-j", "2")
    assert code == 2
    assert [json.loads(line)["status"] for line in out.splitlines()] == [
        "fixed",
        "failed",
        *["fixed"] * 3,
    ]
