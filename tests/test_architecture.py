"""The architecture page must lead a contributor to files that exist."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/development/architecture.md").read_text()
PATHS = set(re.findall(r"`([a-z_]+/(?:[a-z_]+/)*(?:[a-z_]+\.py)?)`", PAGE))


def test_every_path_on_the_page_exists():
    places = ROOT / "gangop", ROOT / "gangop" / "planning", ROOT
    assert "planning/plan.py" in PATHS
    assert not {path for path in PATHS if not any((place / path).exists() for place in places)}


def test_every_folder_is_on_the_page():
    folders = {each.parent.name for each in (ROOT / "gangop").glob("*/**/__init__.py")}
    assert "recovery" in folders
    assert not folders - {part for path in PATHS for part in path.split("/")}
