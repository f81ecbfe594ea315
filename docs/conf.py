"""Build with `sphinx-build docs build/docs`."""

from importlib.util import find_spec

project = "skxmlc"
author = "the skxmlc developers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_mock_imports = [] if find_spec("torch") else ["torch"]
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False  # Types such as "array-like of shape (n,)" are prose, not references.
napoleon_use_rtype = False
