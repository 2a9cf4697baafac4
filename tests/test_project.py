"""The project as users get it: a copy without git, a wheel, a git URL, and the commands in its docs."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
from collections import Counter
from pathlib import Path

import pytest

from pipeline.store.trials import Store
from tests.sweeps import ROOT, assert_one_finished_run_per_trial, run, table

PACKAGE = ["halrp", "pipeline", "pyproject.toml", "README.md", "LICENSE"]
CHECKOUT = [*PACKAGE, "stages", "Makefile", ".python-version", "constraints.txt", "dvc.yaml", "params.yaml"]
CHECKOUT += [".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore"]
COMMIT_ALL = "git init -q; git config user.name a; git config user.email a@example.org; git add .; git commit -qm all"


def copy(names, folder):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy2)(ROOT / name, folder / name)
    return folder


def run_page(page, folder):
    """Write its files, and run its blocks apart from those under a `needs` comment. Returns what they printed."""
    output = ""
    for needs, language, code in re.findall(
        r"(<!-- needs .*? -->\n)?```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.S
    ):
        if name := re.match(r"# (\S+)\n", code):
            (folder / name[1]).write_text(code)
        elif not needs and language != "text":
            output += run(folder, *{"sh": ("bash", "-ec"), "python": ("python", "-c")}[language], code)
    return output


@pytest.mark.stack
def test_the_readme_in_a_copy_without_git_whose_path_has_spaces(tmp_path):
    folder = copy(CHECKOUT, tmp_path / "my copy")
    (folder / ".venv").mkdir()
    for name in ("bin", "lib", "pyvenv.cfg"):  # set up already
        (folder / ".venv" / name).symlink_to(Path(sys.prefix) / name)
    (folder / ".venv/.ready").touch()
    (folder / "mine.py").write_text("from halrp.methods.stl import STL as Mine\n")
    params = (folder / "params.yaml").read_text()
    (folder / "params.yaml").write_text(params.replace("methods: {}", "methods: {'mine:Mine': {}}"))

    output = run_page("README.md", folder)
    summary = table(folder / "results", "summary")
    assert "36 left to train" in output and len(summary) == 6 and summary["acc"].min() > 80
    assert int(re.search(r"(\d+)% right", output)[1]) > 75 and (folder / "adapter/adapter_config.json").exists()
    assert (folder / "results/report.html").exists()
    assert_one_finished_run_per_trial(folder / "mlflow.db", folder / "results")
    assert "Running stage" not in run(folder, "make", "repro")

    def outdated():
        return set(json.loads(run(folder, "dvc", "status", "--json")))

    (folder / "mine.py").write_text("from halrp.methods.finetune import Finetune as Mine\n")
    assert outdated() == {"train"}
    (folder / "mine.py").write_text("from halrp.methods.stl import STL as Mine\n")
    before = table(folder / "results", "trials")
    key = before["trial"].iloc[-1]
    run(folder, "halrp", "store", "remove", key, "--yes")
    assert table(folder / "results", "missing")["trial"].tolist() == [key]
    assert "1 left to train" in run(folder, "make", "repro")
    after = table(folder / "results", "trials")
    assert after["acc"].tolist() == before["acc"].tolist() and not len(table(folder / "results", "missing"))
    retrained = sum(step.seconds for step in Store(str(folder / ".store")).steps(key))
    assert before["seconds"].iloc[-1] != after["seconds"].iloc[-1] == pytest.approx(retrained)
    run_page("docs/mlflow.md", folder)

    run(folder, "dvc", "config", "--local", "--unset", "core.no_scm")
    run(folder, "sh", "-ec", COMMIT_ALL)
    output = run_page("docs/results.md", folder)
    assert "18 left to train" in output and re.search(r"halrp\.100%\.acc ", output)
    assert (folder / "dvc_plots/index.html").exists() and list((folder / "paper").glob("figures/*.pdf"))


def install(source, folder):
    """Into a new environment that has the dependencies, but not the checkout."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    options = "--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed", "--no-compile"
    run(folder, folder / "bin/python", "-m", "pip", "install", *options, source)
    return {path.relative_to(packages) for name in PACKAGE[:2] for path in (packages / name).rglob("*.*")}


@pytest.mark.stack
def test_installed_from_a_wheel_or_a_git_url_it_runs_the_docs_in_an_empty_folder(tmp_path, monkeypatch):
    source = copy(PACKAGE, tmp_path / "source")
    for cache in list(source.rglob("__pycache__")):
        shutil.rmtree(cache)
    files = {path.relative_to(source) for name in PACKAGE[:2] for path in (source / name).rglob("*.*")}
    run(source, "sh", "-ec", COMMIT_ALL)
    run(tmp_path, "python", "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", source)
    assert install(f"git+{source.as_uri()}", tmp_path / "from-git") == files
    assert install(next(tmp_path.glob("*.whl")), tmp_path / "from-wheel") == files

    monkeypatch.setattr("tests.sweeps.BIN", tmp_path / "from-wheel/bin")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    (empty := tmp_path / "empty").mkdir()
    assert "from-wheel" in run(empty, "python", "-c", "import pipeline; print(pipeline.__file__)")
    output = run_page("docs/settings.md", empty) + run_page("docs/clusters.md", empty)
    assert "Best: lr=" in output and "demo: 2 runs" in output
    assert table(empty / "results", "summary")["method"].tolist() == ["halrp", "a95"]


@pytest.mark.parametrize("module", ["halrp.learner", "halrp.contract", "benchmarks.trainer"])
def test_the_library_needs_nothing_of_the_stack(module):
    stack = ["ray", "mlflow", "dvc", "pydantic", "pipeline", "pyarrow", "pandas", "PIL", "scipy", "click"]
    script = f"""
import sys
sys.modules.update(dict.fromkeys({stack}))
import {module}, halrp.registry as r
print(len([r.find_method(name) for name in r.built_in("methods")]))
"""
    assert int(run(ROOT, "python", "-c", script)) >= 16


def test_help_and_the_tables_load_nothing_heavy():
    def loaded(*modules):
        return set(run(ROOT, "python", "-c", f"import sys, {', '.join(modules)}; print(*sys.modules)").split())

    assert not loaded("pipeline.cli") & {"torch", "ray", "mlflow", "pydantic", "numpy"}
    assert not loaded("stages.prepare", "stages.streams", "stages.evaluate", "stages.aggregate") & {"torch", "ray"}


def test_links_in_the_docs_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())]
    assert len(links) > 10 and [link for page, link in links if not (page.parent / link).exists()] == []


def test_no_folder_has_more_than_15_modules():
    counts = Counter(path.parent for name in PACKAGE[:2] for path in (ROOT / name).rglob("*.py"))
    assert len(counts) > 20
    assert [folder for folder, count in counts.items() if count > 15 and folder.name != "methods"] == []


def test_the_page_on_answering_without_the_task(tmp_path):
    assert "[('low', 0), ('five', 5), ('high', 9)]" in run_page("docs/without-the-task.md", tmp_path)
