"""Sphinx's settings for ``make docs``."""

import sys
from pathlib import Path

import kusari

sys.path.insert(0, str(Path(__file__).parent))

project = "Kusari"
release = kusari.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "pages", "reference"]
exclude_patterns = ["site"]

myst_heading_anchors = 3
highlight_language = "python"
smartquotes_action = "De"  # dashes, but straight quotes, since those mark strings

add_module_names = False
autodoc_preserve_defaults = True
autodoc_typehints = "none"
napoleon_custom_sections = [("Call", "returns_style")]
napoleon_numpy_docstring = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "Kusari"
html_copy_source = False
html_show_copyright = False
html_static_path = ["static"]
html_css_files = ["manual.css"]
