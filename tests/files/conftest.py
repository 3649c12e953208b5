from collections.abc import Callable
from pathlib import Path

import pytest
import xlsxwriter

from subspace_fill.files import csv


@pytest.fixture
def write_text_file(tmp_path: Path) -> Callable[..., Path]:
    def write_file(text: str, name: str = "in.csv", encoding: str = "utf_8") -> Path:
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write_file


@pytest.fixture
def write_workbook(tmp_path: Path) -> Callable[..., Path]:
    def write_file(**sheets: list[list[object]]) -> Path:
        options = {"default_date_format": "yyyy-mm-dd hh:mm", "strings_to_formulas": False}
        with xlsxwriter.Workbook(tmp_path / "in.xlsx", options) as workbook:
            for name, rows in sheets.items():
                sheet = workbook.add_worksheet(name)
                for row_index, row in enumerate(rows):
                    sheet.write_row(row_index, 0, row)
        return tmp_path / "in.xlsx"

    return write_file


@pytest.fixture(params=["in memory", "streamed"])
def each_parser(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    if request.param == "streamed":
        monkeypatch.setattr(csv, "MIN_STREAM_BYTES", 0)
