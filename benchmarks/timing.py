"""Time our calls and their peers' side by side."""

import json
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Row:
    """One line of the table: our time and one peer's, in seconds."""

    task: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    target: float | None = None

    def __str__(self):
        ratio = "" if self.theirs is None else f"{self.theirs / self.ours:.1f}x"
        target = "" if self.target is None else f"{self.target:g}x"
        cells = [self.task, show(self.ours), self.peer, show(self.theirs), ratio, target]
        return "| " + " | ".join(cells) + " |"


def show(seconds):
    if seconds is None:
        return ""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def best_time(call, budget=0.3):
    """The shortest time of as many calls as fit in `budget` seconds, and at least one.

    Call it once beforehand, to check its answer and to leave out one-time costs.
    """
    times, deadline = [], time.perf_counter() + budget
    while not times or time.perf_counter() < deadline:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)


R_PROGRAM = """
d <- as.data.frame(matrix(readBin("{folder}/numbers", "double", {size}), {rows}))
about <- jsonlite::fromJSON("{folder}/about.json")
names(d) <- about$names
for (name in names(about$levels)) d[[name]] <- factor(d[[name]], labels = about$levels[[name]])
{setup}
times <- c()
while (sum(times) < {budget}) {{
  began <- Sys.time()
  result <- {{ {call} }}
  times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
}}
cat(jsonlite::toJSON(list(min(times), as.numeric({answer})), digits = NA))
"""


def best_time_in_r(call, frame, answer="coef(result)", setup="", budget=0.3):
    """Time R code on `frame`, which it knows as `d`. Gives the time and the numbers `answer`."""
    factors = frame.select_dtypes(exclude="number").astype("category")
    numbers = frame.assign(**{name: column.cat.codes for name, column in factors.items()})
    levels = {name: list(map(str, column.cat.categories)) for name, column in factors.items()}
    with tempfile.TemporaryDirectory() as folder:
        numbers.to_numpy(float).T.tofile(Path(folder, "numbers"))
        Path(folder, "about.json").write_text(json.dumps({"names": list(frame), "levels": levels}))
        fields = {"size": frame.size, "rows": len(frame), "setup": setup, "budget": budget}
        script = Path(folder, "timing.R")
        script.write_text(R_PROGRAM.format(folder=folder, call=call, answer=answer, **fields))
        output = subprocess.run(["Rscript", script], stdout=subprocess.PIPE, check=True).stdout
    (seconds,), values = json.loads(output)
    return seconds, values
