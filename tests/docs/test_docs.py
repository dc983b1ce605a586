"""The manual's examples run, and its links resolve."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

from alwpr_cli.cli.schema import schema
from alwpr_cli.config import load_config
from alwpr_cli.errors import UsageError

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_python_example_matches_closed_form(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "notebook"}
    exec(extract_code_blocks("docs/python.md", "python")[0], namespace)
    expected = (1 + 0.05**2 + 3 * 0.05**4) / 1000 * math.log(1.5) / 4e-8 / (2 * math.pi)
    assert namespace["fc"]["mean"] == pytest.approx(expected, rel=1e-4)
    study, runs = namespace["study"], namespace["study"].runs()
    assert runs["fc"] == pytest.approx(namespace["cutoff"](runs["R"], runs["C"])["fc"])
    assert np.array_equal(
        study.predict([[950, 1e-7], [1050, 1e-7]])["fc"]["mean"], namespace["predicted"]["mean"]
    )
    with pytest.raises(UsageError, match="there is no 'C'"):
        study.predict({"R": 950})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_config_examples_are_valid_and_links_resolve(cli, page):
    for text in extract_code_blocks(page, "yaml"):
        if re.search(r"^inputs:", text, re.MULTILINE) and re.search(r"^(solver|data):", text, re.MULTILINE):
            load_config(cli.write_file("c.yaml", text))
    for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
        assert (page.parent / target).exists(), target


def test_published_schema_equals_generated_schema(capsys):
    schema()
    published = json.loads((ROOT / "docs" / "config.schema.json").read_text())
    assert published == json.loads(capsys.readouterr().out), "Run: uqrun schema > docs/config.schema.json"
