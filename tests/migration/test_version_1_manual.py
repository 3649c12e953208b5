"""The Python examples in the manual of release 0.1.0 still run, and print their documented output.

`version_1_manual` holds them verbatim, one file for each page. They stand for users' programs, so never edit them.
"""

from operator import attrgetter
from pathlib import Path

import pytest
from doc_examples import find_examples, run_examples

PAGES = sorted((Path(__file__).parent / "version_1_manual").glob("*.md"))


@pytest.mark.parametrize("page", PAGES, ids=attrgetter("name"))
def test_released_examples_still_run(page, request):
    run_examples(page, request)


def test_released_examples_are_complete():
    outputs = [output for page in PAGES for _, output in find_examples(page)]
    assert len(outputs) == 24
    assert sum(map(bool, outputs)) == 3
