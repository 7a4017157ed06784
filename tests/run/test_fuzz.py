import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with setrlimit")
def test_mutants_give_a_result_or_our_error():
    script = Path(__file__).parents[1] / "support" / "fuzz.py"
    done = subprocess.run([sys.executable, script, "0", "1500"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
