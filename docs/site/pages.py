"""Fits pages that are written for the repository into the site.

The README becomes the front page, and each program that a page links to gets a page of its own.
"""

import re
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
_LINK = re.compile(r"(?<=\]\()(?!https?:|#)[^)\s]+(?=\))")
_LANGUAGES = {".py": "python", ".sh": "sh"}


def _listing(path):
    return f"generated/source/{path.relative_to(ROOT).as_posix().replace('/', '-')}.md"


def _is_program(path):
    return path.suffix in _LANGUAGES and path.is_file()


def _with_site_links(text, folder):
    def moved(link):
        path = (folder / link[0]).resolve()
        if _is_program(path):
            return _listing(path)
        if folder == ROOT:
            return link[0].removeprefix("docs/") if DOCS in path.parents else f"../{link[0]}"
        return link[0].replace("../README.md", "index.md")

    return _LINK.sub(moved, text)


def write(name, text):
    """Write a generated page."""
    (DOCS / name).parent.mkdir(parents=True, exist_ok=True)
    (DOCS / name).write_text(text, "utf-8")


def write_listings(app):
    shutil.rmtree(DOCS / "generated", ignore_errors=True)
    for page in ROOT / "README.md", *DOCS.glob("*.md"):
        for link in _LINK.findall(page.read_text("utf-8")):
            if _is_program(path := (page.parent / link).resolve()):
                code = f"````{_LANGUAGES[path.suffix]}\n{path.read_text('utf-8')}````\n"
                title = path.relative_to(ROOT).as_posix()
                write(_listing(path), f"---\norphan: true\n---\n# {title}\n\n{code}")


def adapt(app, name, source):
    if name == "index":
        source[0] = _with_site_links((ROOT / "README.md").read_text("utf-8"), ROOT) + source[0]
    elif "/" not in name:
        source[0] = _with_site_links(source[0], DOCS)


def setup(app):
    app.connect("builder-inited", write_listings, priority=100)
    app.connect("source-read", adapt)
