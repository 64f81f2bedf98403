"""The pages of the manual, and the code blocks on them."""

import re

from tests.commands import ROOT

PAGES = sorted(
    str(page.relative_to(ROOT)) for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
)
# Their commands need no cluster. e2e/test_manual.py runs those of the other pages.
OFFLINE = "docs/reference/command-line.md", "docs/reference/migrating.md"


def blocks(page, language):
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(page):
    return "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
