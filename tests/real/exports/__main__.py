"""Export small models with random weights through the real exporters, offline and seeded.

    python tests/real/exports [FOLDER [SCRIPT...]]

`make zoo` builds the environment and runs this. Each script gets a process and an empty working
folder of its own, since the exporters patch PyTorch and leave files behind.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
# The converters work on what the others wrote.
SCRIPTS = "by_optimum by_genai by_torch by_ultralytics by_converters by_skl2onnx".split()
SCRIPTS.append("held_out")
ENVIRONMENT = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_AUTOINSTALL": "False",
    "YOLO_OFFLINE": "True",
    "YOLO_VERBOSE": "False",
    "OMP_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONWARNINGS": "ignore",
}

folder = Path(sys.argv[1]).resolve() if sys.argv[1:] else HERE.parents[2] / ".cache" / "zoo"
for script in sys.argv[2:] or SCRIPTS:
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | ENVIRONMENT | {"YOLO_CONFIG_DIR": scratch}
        line = [sys.executable, HERE / f"{script}.py", folder]
        subprocess.run(line, cwd=scratch, env=environment, check=True)
