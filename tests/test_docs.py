import re

import pytest

from docs import make_config_page, make_results_page

from .helpers import ROOT, finetuner, metrics


def test_the_config_page_is_current():
    page = (ROOT / "docs" / "config.md").read_text()
    assert page == make_config_page.page(), "run: python docs/make_config_page.py"


@pytest.mark.parametrize("name", make_results_page.PAGES)
def test_a_page_of_results_is_current(name):
    page = (ROOT / "docs" / name).read_text()
    assert page == make_results_page.page(name), "run: python -m docs.make_results_page"


def test_every_metric_is_explained(base):
    finetuner(base, "logdir=run", "objective=clip_kl", "train.use_bc_loss=true").run()
    page = (ROOT / "docs" / "outputs.md").read_text()
    logged = {*metrics("run")[-1], *metrics(base)[-1]}
    assert not {name for name in logged if f"`{name}`" not in page}


def anchors(page):
    """Those that GitHub makes from the headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    links = [
        (page, target, anchor)
        for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md"))
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > 20
    broken = []
    for page, target, anchor in links:
        path = page.parent / (target or page.name)
        if not path.exists() or (anchor and anchor not in anchors(path)):
            broken.append(f"{page.name} links to {target}#{anchor}")
    assert not broken, "\n".join(broken)
