"""What the docs point to exists, and what exists is in the docs."""

import re

from freshrank.stores.settings_file import setting_kinds
from tests.docs.pages import PAGES, ROOT, anchors, links, prose

DOCS = ROOT / "docs"


def test_every_relative_link_and_anchor_resolves():
    found = [(page, *link) for page in PAGES for link in links(page)]
    assert sum(bool(anchor) for *_, anchor in found) > 20
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page, file, anchor in found
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(DOCS.glob("*.md")) - {file for file, _ in links(ROOT / "README.md")} == set()


def test_every_setting_is_described_where_the_index_says():
    index, text_of = DOCS / "settings.md", {}
    section = prose(index).partition("## Where each is described")[2].partition("\n## ")[0]
    for row in re.findall(r"^\| `.*", section, re.MULTILINE):
        for table in re.findall(r"`(\w+)`", row.split("|")[1]):
            text_of[table] = "\n".join(prose(file) for file, _ in links(index, row))
    names = [name for name, _ in setting_kinds()]
    assert text_of.keys() == {name.partition(".")[0] for name in names}
    assert [it for it in names if not _describes(text_of[it.partition(".")[0]], it)] == []


def _describes(text, name):
    table, *_, last = name.split(".") if "." in name else (name, name)
    spellings = [name, f"FRESHRANK_{name.upper()}"]
    if name.count(".") == 2:  # one of each table's, such as data.ads.file
        spellings += [f"{table}.TABLE.{last}", f"{table}.{last}"]
    in_own_table = f"`[{table}]`" in text and f"| `{last}` |" in text
    return in_own_table or any(f"`{it}`" in text for it in spellings)


def test_the_architecture_names_files_that_exist():
    """A bare file name is in the folder of the path before it."""
    folder, paths = ROOT, []
    for name in re.findall(r"`([\w/]+(?:\.py|/))`", prose(DOCS / "architecture.md")):
        paths.append(ROOT / name if "/" in name else folder / name)
        folder = paths[-1].parent
    assert paths
    assert [path for path in paths if not path.exists()] == []
