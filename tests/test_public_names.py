"""What an editor shows of each public name."""

import doctest
import inspect
import re
import subprocess
import sys
from pathlib import Path

import dimod
import pytest

import qbmlab as ql

ROOT = Path(__file__).parents[1]
PUBLIC = {
    prefix + name: getattr(module, name)
    for prefix, module in (("", ql), ("plot.", ql.plot), ("panels.", ql.panels))
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}
RESULTS = {"Anneal", "Choice", "Gradient", "LearnedState", "Marginals", "Scaling", "Sticker", "Temperature"}
RESULTS |= {"Thermalization", "ConvergenceError", "ImpossibleEvidenceError", "TooLargeError"}
CALLED = sorted(PUBLIC.keys() - RESULTS)


@pytest.mark.parametrize("name", CALLED)
def test_its_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    namespace = vars(inspect.getmodule(PUBLIC[name])).copy()
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, namespace, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


@pytest.mark.parametrize("name", sorted(set(CALLED) - {"GibbsState", "QBMClassifier"}))  # those are never built so
def test_its_help_names_every_argument(name):
    called = PUBLIC[name]
    if isinstance(called, type) and issubclass(called, dimod.Sampler):
        called = called().sample
    prose = called.__doc__.partition(">>>")[0]
    assert not [each for each in inspect.signature(called).parameters if not re.search(rf"\b{each}\b", prose)]


@pytest.mark.parametrize("name", ql.__all__)
def test_the_manual_has_it(name):
    assert getattr(ql, name).__doc__ and re.search(rf"\b{name}\b", (ROOT / "docs/interface.md").read_text("utf-8"))


def test_a_misspelt_name_is_caught_when_run_and_before(tmp_path):
    with pytest.raises(AttributeError):
        ql.gibs_state  # noqa: B018
    program = tmp_path / "program.py"
    program.write_text("import qbmlab as ql\nql.gibs_state(1)\nreveal_type(ql.anneal(1).success)")
    checked = subprocess.run([sys.executable, "-m", "mypy", program], cwd=ROOT, capture_output=True, text=True)
    assert 'no attribute "gibs_state"' in checked.stdout and re.search(
        r'Revealed type is "(builtins.)?float"', checked.stdout
    )
