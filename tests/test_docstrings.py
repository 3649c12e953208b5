"""The public interface: `help()` explains every parameter, and the import stays light."""

import inspect
import re
import subprocess
import sys
from importlib import import_module

import pytest

from subspace_fill.namespace import FrameNamespace, StructNamespace

MODULES = [import_module(f"subspace_fill{suffix}") for suffix in ("", ".schemas", ".pipeline", ".flows", ".report")]


def find_methods(cls):
    """Yield the public methods that the package defines for `cls`, with their qualified names."""
    for name, method in inspect.getmembers(cls, callable):
        if not name.startswith("_") and (getattr(method, "__module__", None) or "").startswith("subspace_fill"):
            yield f"{cls.__name__}.{name}", method


def find_public_callables():
    for module in MODULES:
        for name in module.__all__:
            if callable(member := getattr(module, name)):
                if inspect.isclass(member):
                    yield name, member
                    yield from find_methods(member)
                else:  # A Prefect flow holds its function in `fn`.
                    yield f"{module.__name__}.{name}", getattr(member, "fn", member)
    for namespace in (FrameNamespace, StructNamespace):  # Only Polars calls their constructors.
        yield from find_methods(namespace)


def find_undocumented_parameters(member):
    """Return the public parameters that have no entry in an Args or Attributes section."""
    if inspect.isclass(member) and not inspect.isfunction(member.__init__) and issubclass(member, BaseException):
        return []  # A built-in constructor has no signature.
    sections = re.findall(r"^(?:Args|Attributes):\n((?: +.*\n?)+)", inspect.getdoc(member) or "", re.MULTILINE)
    documented = re.findall(r"^ {4}\*{0,2}(\w+): \S", "".join(sections), re.MULTILINE)
    names = inspect.signature(member).parameters
    return [name for name in names if name != "self" and not name.startswith("_") and name not in documented]


PUBLIC_CALLABLES = dict(find_public_callables())


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_docstring_documents_every_parameter(name):
    assert PUBLIC_CALLABLES[name].__doc__
    assert find_undocumented_parameters(PUBLIC_CALLABLES[name]) == []


def test_discovery_covers_each_kind():
    expected = {"subspace_fill.fill", "subspace_fill.flows.quality", "Input", "Model.save", "Run.of"}
    assert expected | {"FrameNamespace.draw", "StructNamespace.flag"} <= PUBLIC_CALLABLES.keys()
    assert "rank" in inspect.signature(PUBLIC_CALLABLES["subspace_fill.fill"]).parameters


def test_undocumented_parameter_is_detected():
    def fill_frame(frame, rank, seed):
        """Mention `rank` outside the section.

        Args:
            frame: The table, and on a continuation line
                seed: which is no entry.
        """

    assert find_undocumented_parameters(fill_frame) == ["rank", "seed"]


@pytest.fixture(scope="module")
def imported_modules():
    """The modules that `import subspace_fill` loads in a new process."""
    code = "import sys, subspace_fill; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "subspace_fill" in modules
    return modules


def test_import_skips_heavy_dependencies(imported_modules):
    libraries = {"pandera", "prefect", "jinja2", "matplotlib", "altair", "plotly"}
    file_libraries = {"charset_normalizer", "clevercsv", "python_calamine", "xlsxwriter"}
    assert imported_modules & (libraries | file_libraries) == set()


def test_import_skips_file_readers(imported_modules):
    readers = {import_module(f"subspace_fill.files.{name}").__name__ for name in ("csv", "excel", "parquet")}
    assert imported_modules & readers == set()
