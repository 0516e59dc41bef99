"""Run the speed benchmarks, each in a new process: `python -m benchmarks [MODULE ...]`.

Each prints a row for a task: our time, the peer and its time, their ratio, and the target.
"""

import subprocess
import sys

MODULES = "nonlinear model_options language ode inference linear after_fit glm mixed penalised"
MODULES += " variance startup"

for module in sys.argv[1:] or MODULES.split():
    print(f"\n{module}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{module}"], check=True)
