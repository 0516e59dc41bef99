"""Run the benchmarks, each in a new process, and write their tables into docs/benchmarks.md.

python -m benchmarks [MODULE ...] runs some of them, and leaves the other tables as they are.
"""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
# A table's rows stand between its rule and a comment that names their module.
TABLE = re.compile(r"(?<=-\|\n)(?:\| .*\n)*\n<!-- (\w+) -->")


def fresh_rows(module):
    command = [sys.executable, "-m", f"benchmarks.{module}"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    print(output, flush=True)
    return f"{output}\n<!-- {module} -->"


for module in sys.argv[1:] or TABLE.findall(PAGE.read_text()):
    rows, page = fresh_rows(module), PAGE.read_text()
    (table,) = (match for match in TABLE.finditer(page) if match[1] == module)
    PAGE.write_text(page[: table.start()] + rows + page[table.end() :])
