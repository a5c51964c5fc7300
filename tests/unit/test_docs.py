import re

from world import ROOT

from ako.common.records.ids import Check, Mutation, SkipReason

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*/*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)]+)\)", re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text())):
            path, _, anchor = target.partition("#")
            linked = page.parent / path if path else page
            assert linked.is_file() and (not anchor or anchor in anchors(linked)), (page.name, target)


def test_every_id_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    assert [id for id in (*Check, *Mutation, *SkipReason) if f"`{id}`" not in manual] == []
