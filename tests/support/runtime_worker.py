"""A warm process for one runtime: `runtime_worker.py RUNTIME`. runtimes.py talks to it.

For each line on its input it does the job in the working folder, and answers with a line. The
runtime is imported once, and runs in a fork, which is replaced when it dies.
"""

import os
import pickle
import resource
import runpy
import signal
import sys
import time
from pathlib import Path

LOADERS = Path(__file__).parents[2] / "onnxfix" / "targets" / "loaders.py"
CPU_SECONDS, MEMORY = 150, 8 << 30


def work(loader):
    path, names, feed = pickle.loads(Path("job").read_bytes())
    log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    limit = int(time.process_time()) + CPU_SECONDS
    resource.setrlimit(resource.RLIMIT_CPU, (limit, resource.RLIM_INFINITY))
    signal.alarm(CPU_SECONDS * 6)  # for a deadlock
    try:
        result = pickle.dumps(list(loader.load(path, names)(feed)))
    except (Exception, SystemExit) as error:
        result = pickle.dumps(f"{type(error).__name__}: {error}")
    signal.alarm(0)
    sys.stdout.flush()
    Path("result").write_bytes(result)


def serve(runtime):
    loader, answers = runpy.run_path(str(LOADERS))["LOADERS"][runtime], os.dup(1)
    os.dup2(2, 1)
    loader.prepare()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    while os.read(0, 1):
        if os.fork() == 0:
            work(loader)
            # MNN writes out of bounds, so it gets a new fork for each model.
            while runtime != "mnn" and os.write(answers, b"0\n") and os.read(0, 1):
                work(loader)
            os._exit(0)
        os.write(answers, b"%d\n" % os.waitstatus_to_exitcode(os.wait()[1]))


if __name__ == "__main__":
    serve(sys.argv[1])
