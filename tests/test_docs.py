"""Every Python example in the README and the manual runs, and prints its documented output."""

import re
from operator import attrgetter

import pytest
from doc_examples import ROOT, find_examples, run_examples

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", list(filter(find_examples, PAGES)), ids=attrgetter("name"))
def test_examples_print_documented_output(page, request):
    run_examples(page, request)


@pytest.mark.parametrize("page", PAGES, ids=attrgetter("name"))
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
