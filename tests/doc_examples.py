"""The runner of the Python examples in a Markdown page."""

import re
import shutil
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path

ROOT = Path(__file__).parents[1]
_EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


def find_examples(page):
    """Return the code of each example, and its documented output or an empty string."""
    return _EXAMPLE.findall(page.read_text())


def run_examples(page, request):
    """Run the examples of `page` in one namespace, beside a copy of examples/, and compare their documented outputs."""
    examples = find_examples(page)
    assert examples
    if any(re.search("^from (prefect|subspace_fill import flows)", code, re.MULTILINE) for code, _ in examples):
        request.getfixturevalue("prefect_server")
    directory = request.getfixturevalue("tmp_path")
    shutil.copytree(ROOT / "examples", directory / "examples", ignore=shutil.ignore_patterns("out"))
    namespace = {"__name__": "__main__"}
    for code, expected in examples:
        with chdir(directory), redirect_stdout(StringIO()) as stdout:
            exec(compile(code, page.name, "exec"), namespace)
        assert not expected or stdout.getvalue() == expected, f"{page.name} printed:\n{stdout.getvalue()}"
