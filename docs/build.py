"""Run the manual's own code, and write its outputs and pictures back into the pages.

    python -m docs.build [PAGE.md ...]

A block of Python may be followed by a `text` block, which gets what it prints, and then by an
image, which gets the figure that it draws. An output that is still true is left as it is, so one
that has been shortened with `...` stays short. The tests check the outputs the same way.
"""

import contextlib
import doctest
import io
import os
import re
import sys
import tempfile
from pathlib import Path

import matplotlib
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\s*^```text\n(?P<output>.*?)^```\n)?"
    r"(?:\s*^!\[[^\]]*\]\((?P<image>[^)]+)\))?",
    re.MULTILINE | re.DOTALL,
)
DOTS_PER_INCH = 90


def run_blocks(page):
    """Run a page's blocks in order, and yield each one's match and what it printed."""
    text, names = page.read_text("utf-8"), {}
    for block in BLOCK.finditer(text):
        pyplot.close("all")
        blank_lines = "\n" * text.count("\n", 0, block.start("code"))  # for true line numbers
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(blank_lines + block["code"], page, "exec"), names)
        yield block, printed.getvalue()


def is_true(output, printed):
    """Whether a page's output is what was printed, apart from spacing and any `...`."""
    lenient = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(output, printed, lenient)


def rebuild(page):
    """Bring one page's outputs and pictures up to date."""
    text, changes = page.read_text("utf-8"), []
    for block, printed in run_blocks(page):
        if block["output"] is not None and not is_true(block["output"], printed):
            lines = "".join(f"{line.rstrip()}\n" for line in printed.splitlines())
            changes.append((*block.span("output"), lines))
        if block["image"] is not None:
            picture = page.parent / block["image"]
            pyplot.gcf().savefig(picture, dpi=DOTS_PER_INCH, metadata={"Software": None})
    for start, end, lines in reversed(changes):
        text = text[:start] + lines + text[end:]
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    matplotlib.use("agg")
    pages = [Path(name).resolve() for name in sys.argv[1:]] or PAGES
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # for pages that save a file
        for page in pages:
            rebuild(page)
