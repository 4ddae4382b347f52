import json
import pkgutil
import re
from pathlib import Path

import pytest

import kusari
from tests.pretrained import small

ROOT = Path(__file__).parents[1]


def run(page):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        exec(code, names)
    return names


def test_the_readmes_programs_run(tmp_path, monkeypatch):
    recorded = json.loads((ROOT / "tests/pretrained/recorded.json").read_bytes())["resnet18"]
    folder = small.write(tmp_path / "drawn", small.CONFIGS["resnet18"], recorded["shapes"])
    resnet = kusari.models.from_pretrained(folder)
    monkeypatch.setattr(kusari.models, "from_pretrained", lambda name: resnet)
    monkeypatch.chdir(tmp_path)
    names = run("README.md")
    assert kusari.functions.accuracy(names["fast"](names["x"]), names["t"]).item() > 0.95
    assert (names["low"].shape, names["high"].shape) == ((1, 128, 28, 28), (1, 512, 7, 7))


def test_the_first_steps_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run("docs/start.md")
    assert (names["again"].scores.W.array == names["model"].scores.W.array).all()


def test_the_compiled_example_runs():
    assert run("docs/compile.md")["y"].shape == (8, 10)


def test_each_page_and_example_can_be_reached():
    navigation, readme, gallery = (
        (ROOT / name).read_text("utf-8")
        for name in ("docs/index.md", "README.md", "docs/examples.md")
    )
    pages = {page.stem for page in ROOT.glob("docs/*.md")} - {"index"}
    assert pages - set(navigation.split()) == pages - set(re.findall(r"(\w+)\.md", readme)) == set()
    assert [path.name for path in ROOT.glob("examples/*.*") if path.name not in gallery] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "code", page.read_text("utf-8"), flags=re.DOTALL)
    broken = []
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append((name, anchor))
    assert broken == []


def test_the_map_names_every_top_level_entry():
    text = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`(\w+)(?:/|\.py)`", text[: text.index("## The tape")]))
    found = {module.name for module in pkgutil.iter_modules([str(ROOT / "src/kusari")])}
    assert found - named == set()
