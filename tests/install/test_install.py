"""Installs into clean environments outside the checkout. The git ones take what is committed."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from files import assert_repaired, save

ROOT = Path(__file__).parents[2]


def call(*line, cwd=None, code=0):
    done = subprocess.run(list(map(str, line)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == code, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def environment(folder, *requirements):
    call(sys.executable, "-m", "venv", folder / "env")
    call(folder / "env/bin/pip", "install", "-q", *requirements)
    return folder / "env/bin"


@pytest.mark.parametrize("source", ["wheel from the sdist", "git"])
def test_the_main_job_runs(source, tmp_path):
    requirement = f"git+file://{ROOT}"
    if source != "git":
        call(
            environment(tmp_path / "builder", "build") / "python",
            "-m",
            "build",
            "-o",
            tmp_path,
            ROOT,
        )
        (requirement,) = tmp_path.glob("*.whl")
        assert next(tmp_path.glob("*.tar.gz")).stat().st_size < 1 << 20
    tools = environment(tmp_path, requirement)
    call(tools / "onnxfix", save(tmp_path / "in.onnx"), "out.onnx", cwd=tmp_path)
    assert_repaired(tmp_path / "out.onnx")
    assert next(tmp_path.glob("env/lib/*/site-packages/onnxfix/py.typed"))


def test_the_readme_as_written(tmp_path):
    call("git", "clone", "-q", ROOT, tmp_path / "clone")
    save(tmp_path / "clone" / "model.onnx")
    save(tmp_path / "clone" / "exports" / "a.onnx")
    call(sys.executable, "-m", "venv", tmp_path / "env")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    script = f". {tmp_path}/env/bin/activate\n" + "".join(blocks)
    assert " passed" in call("bash", "-ec", script, cwd=tmp_path / "clone")
    assert_repaired(tmp_path / "clone" / "fixed.onnx")


def test_pre_commit_hooks(tmp_path):
    tools, repository = environment(tmp_path, "pre-commit"), tmp_path / "repository"
    model = save(repository / "m.onnx")
    call("git", "init", "-q", repository)
    call("git", "add", ".", cwd=repository)
    for hook, code in (("onnxfix", 1), ("onnxfix-repair", 1), ("onnxfix", 0)):
        call(tools / "pre-commit", "try-repo", ROOT, hook, "--all-files", cwd=repository, code=code)
    assert_repaired(model)


def test_lowest_declared_versions(tmp_path):
    """Without the suites that rest on the newest onnx's node tests, schemas or printer."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["verify"]
    lowest = [requirement.replace(">=", "==") for requirement in declared]
    tools = environment(tmp_path, ROOT, *lowest, "pytest")
    assert " passed" in call(tools / "pytest", "-q", "tests/verify", cwd=ROOT)
    call(tools / "pip", "install", "-q", "--upgrade", "onnxruntime")  # the judge of the others
    suites = [f"tests/fixers/test_{name}.py" for name in ("rules", "cases", "kinds", "split")]
    suites += [f"tests/rewrites/test_{name}.py" for name in ("folding", "control", "quantized")]
    assert " passed" in call(tools / "pytest", "-q", *suites, "tests/storage", cwd=ROOT)
