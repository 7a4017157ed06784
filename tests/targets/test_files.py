"""Targets as files: the built-in ones, and a user's."""

import subprocess
import sys
import tomllib

import pytest

import onnxfix
from onnxfix.targets import NEWEST_ONNXRUNTIME, TARGETS, find_target
from onnxfix.targets.checking import check_table
from onnxfix.targets.reading import DATA


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "npu.toml").write_text(text)
        return find_target(str(tmp_path / "npu.toml"))

    return read


@pytest.mark.parametrize("path", sorted(DATA.rglob("*.toml")), ids=lambda path: path.stem)
def test_built_in_files_pass_as_a_users(path):
    assert check_table(tomllib.loads(path.read_text()), path) is None


@pytest.mark.parametrize("name", TARGETS)
def test_each_names_the_version_that_it_describes(name):
    assert find_target(name).name == name
    assert find_target(name).version


@pytest.mark.parametrize(
    ("release", "ir_version", "opset"),
    [("1.2", 6, 11), ("1.13.1", 8, 17), ("1.15", 9, 19), ("1.17", 9, 20), ("1.23", 11, 23)],
)
def test_releases_of_onnxruntime(release, ir_version, opset):
    target = find_target(f"onnxruntime=={release}")
    assert (target.ir_version, target.opset[1]) == (ir_version, opset)


def test_an_unknown_later_release_has_the_newest_limits():
    target = find_target("onnxruntime==9.0")
    assert (target.ir_version, target.opset[1], target.ml_opset) == NEWEST_ONNXRUNTIME


def test_every_key_is_optional(read):
    target = read("")
    assert target.name == "npu"
    assert target.has("Relu")


def test_refusals_add_to_the_inherited_ones(read):
    target = read(
        'inherits = "mnn"\nlacks = ["Relu"]\nadds = ["acme.Op"]\n[forms]\nConv = ["group"]'
    )
    assert [target.has(op) for op in ("Relu", "IsNaN", "acme.Op")] == [False, False, True]
    assert target.forms["Conv"] > find_target("mnn").forms["Conv"]
    assert target.loader == "mnn"


def test_an_inherited_form_can_be_allowed(read):
    target = read('inherits = "mnn"\n[allows]\nConv = ["rank=3"]')
    assert find_target("mnn").forms["Conv"] - target.forms["Conv"] == {"rank=3"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_rnak = 4", "unknown key 'max_rnak'; did you mean 'max_rank'?"),
        ('lacks = ["GELU"]', "unknown operator 'GELU'; did you mean 'Gelu'?"),
        ('lacks = "Gelu"', "lacks takes a list of names"),
        ("opset = 13", "the lowest and the highest opset"),
        ("opset = [17, 11]", "the lowest and the highest opset"),
        ('static = "yes"', "static takes true or false"),
        ('[types]\nAdd = ["float32"]', "ONNX calls float32 'float'"),
        ('[types]\nAdd = ["float"]\nstatic = true', "move it above the first table"),
        ('[types]\ncom.microsoft.Gelu = ["float"]', "put quotes around"),
        ('[constants]\nReshape = ["shapes"]', "did you mean 'shape'?"),
        ('[forms]\nPad = ["mod=wrap"]', "did you mean 'mode'?"),
        ('workarounds = ["autopad"]', "did you mean 'auto_pad'?"),
        ('inherits = "openvion"', "did you mean 'openvino'?"),
        ('inherits = "trt"', "did you mean 'tensorrt'? The targets are"),
        ('inherits = "onnxruntime=1.17"', "did you mean 'onnxruntime==1.17'?"),
        ('inherits = "npu.toml"', "inherits from itself"),
        ('inherits = "missing.toml"', "cannot read the target"),
        ("opset = [", "is not TOML"),
    ],
)
def test_mistakes_are_named(read, text, message):
    with pytest.raises(onnxfix.UsageError) as error:
        read(text)
    assert message in str(error.value)


def test_a_run_without_a_target_reads_none():
    code = "import sys, onnxfix.targets as t; t.find_target(None); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert {"onnx", "numpy", "tomllib"}.isdisjoint(done.stdout.split())
