"""The examples and every code block of the manual run, and print what the manual says."""

import inspect
import re
import runpy

import pytest
from matplotlib import pyplot

import formulamodels as fm
from docs.build import BLOCK, PAGES, ROOT, is_true, run_blocks

EXAMPLES = sorted(ROOT.glob("examples/*.py"))


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_example(name):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_blocks_of_a_page_run_in_order(page):
    for block, printed in run_blocks(page):
        assert block["output"] is None or is_true(block["output"], printed), printed
        if block["image"] is not None:
            assert pyplot.get_fignums(), f"nothing is drawn for {block['image']}"
            assert (page.parent / block["image"]).is_file()


@pytest.mark.parametrize("script", [script.name for script in EXAMPLES])
def test_an_example_reaches_its_conclusion_and_is_listed(script, capsys):
    run_example(script)
    conclusion = capsys.readouterr().out.splitlines()[-1]
    assert conclusion.startswith("Conclusion: ")
    assert not re.search(r"\b(nan|inf)\b", conclusion)
    assert script in (ROOT / "docs" / "index.md").read_text("utf-8")


def test_the_quick_start_prints_the_table_of_r(capsys):
    run_example("quickstart.py")
    from_r = """Estimate Std. Error t value Pr(>|t|)
        g0 0.001449 0.001367 1.060 0.298264
        g1 1.996921 0.082077 24.330 < 2e-16 ***
        g2 1.087647 0.242159 4.491 0.000111 ***
        ... Residual standard error: 2.533 on 28 degrees of freedom"""
    assert is_true(f"...{from_r}...", capsys.readouterr().out)


def test_the_reference_has_every_public_name_and_all_members_are_documented():
    page = (ROOT / "docs" / "reference.md").read_text("utf-8")
    assert [name for name in fm.__all__ if not re.search(rf"`(fm\.)?{name}\b", page)] == []
    for name in fm.__all__:
        public = getattr(fm, name)
        members = inspect.getmembers(public, lambda m: inspect.isfunction(m) or type(m) is property)
        assert inspect.getdoc(public), name
        assert [m for m, value in members if m[0] != "_" and not inspect.getdoc(value)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+\.(?:md|png|py))[#)]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
