"""The code samples of the pages and of the docstrings run, and links lead somewhere."""

import doctest
import re
import sys
from pathlib import Path

import pytest
import sklearn
from support import run_python

ROOT = Path(__file__).parents[1]
PAGES = {
    page: page.read_text(encoding="utf-8") for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}
SAMPLES = {page: re.findall(r"```python\n(.*?)```", text, re.DOTALL) for page, text in PAGES.items()}


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Samples write files, draw figures and configure scikit-learn. None of it outlasts the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    with sklearn.config_context():
        yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.mark.parametrize("page", [page for page in SAMPLES if SAMPLES[page]], ids=lambda page: page.name)
@pytest.mark.usefixtures("scratch")
def test_samples_run(page):
    """With no name defined beforehand, and with kcov's warnings as errors."""
    code = "\n".join(SAMPLES[page])
    sklearn.set_config(enable_metadata_routing="from skada" in code)  # as only skada's first import does
    exec(compile(code, f"the samples of {page.name}", "exec"), {"__name__": "__main__"})


def test_cython_samples_are_part_of_the_example_package():
    source = (ROOT / "examples/cython_package/kcov_example.pyx").read_text().split()
    samples = re.findall(r"```cython\n(.*?)```", "".join(PAGES.values()), re.DOTALL)
    assert samples
    assert all(
        " ".join(line.split()) in " ".join(source) for sample in samples for line in sample.splitlines()
    )


def test_every_page_is_in_the_sites_menu():
    listed = re.findall(r"\S+\.md", (ROOT / "mkdocs.yml").read_text())
    assert sorted(ROOT / name for name in listed) == list(PAGES)


def test_links():
    links = [page.parent / link for page, text in PAGES.items() for link in re.findall(r"]\(([^#)]+)", text)]
    assert [link for link in links if not link.exists()] == []


@pytest.mark.parametrize("module", ["kcov", "kcov.plot", "kcov.sklearn"])
@pytest.mark.usefixtures("scratch")
def test_every_public_name_has_an_example_that_runs(module):
    public, runner, failures = pytest.importorskip(module), doctest.DocTestRunner(verbose=False), []
    for name in public.__all__:
        docstring, path = getattr(public, name).__doc__, f"{module}.{name}"
        test = doctest.DocTestParser().get_doctest(docstring, {}, path, None, 0)
        assert test.examples, f"{path} has no example"
        runner.run(test, out=failures.append)
    assert not failures, "".join(failures)


def test_the_demo_shows_a_gain():
    printed = run_python((ROOT / "examples/demo.py").read_text())
    *aligned, plain = map(float, re.findall(r"([\d.]+)%", printed))
    assert "simulated" in printed
    assert min(aligned) > plain + 20
