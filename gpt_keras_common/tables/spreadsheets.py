"""The rows of an Excel or OpenDocument workbook."""

import io
import math
import re
import warnings
import zipfile
from collections.abc import Iterator

from lxml import etree
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from gpt_keras_common.tables.rows import Row
from gpt_keras_common.text import check_size, plain_newlines

SPREADSHEET_KINDS = {".xlsx", ".xlsm", ".xls", ".ods"}
_MAX_UNPACKED_BYTES = 10**9
_MAX_CHARACTERS = 200 * 2**20
_MAX_EMPTY_CELLS = 5 * 10**6
_ABOUT_THE_DATA = re.compile(r"read.?me|about|info|instructions", re.IGNORECASE)


def read_sheets(raw: bytes, source: str) -> dict[str, list[Row]]:
    """The filled rows of each visible sheet, by its title. A sheet such as "Read me" is named and skipped."""
    try:
        if zipfile.is_zipfile(io.BytesIO(raw)):
            _check_memory(zipfile.ZipFile(io.BytesIO(raw)), source)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        titles = [
            sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
        ]
        sheets = {title: rows for title in titles if (rows := _rows(workbook, title))}
    except (CalamineError, zipfile.BadZipFile, etree.XMLSyntaxError, IndexError) as error:
        raise ValueError(f"cannot open {source} as a workbook ({error}); save it again, or as CSV") from error
    for title in list(sheets):
        if len(sheets) > 1 and _ABOUT_THE_DATA.fullmatch(title):
            warnings.warn(f"{source}: skipped the sheet {title!r}: it describes the data", stacklevel=1)
            del sheets[title]
    return sheets


def _rows(workbook: CalamineWorkbook, title: str) -> list[Row]:
    values = workbook.get_sheet_by_name(title).to_python(skip_empty_area=False)
    rows = (Row(number, list(map(_as_typed, cells))) for number, cells in enumerate(values, start=1))
    return [row for row in rows if row.filled]


def _as_typed(value: object) -> str:
    """A workbook stores every number as a float, so a typed 5 comes back as 5.0."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return plain_newlines(str(value)).replace("\xa0", " ")


def _check_memory(archive: zipfile.ZipFile, source: str) -> None:
    """A small file can take gigabytes: calamine copies each repeated text, and fills in each empty cell."""
    check_size(sum(member.file_size for member in archive.infolist()), source, _MAX_UNPACKED_BYTES)
    characters = 0
    for row in _elements(archive, "content.xml", "table-row"):  # OpenDocument
        characters += _repeats(row) * sum(_repeats(cell) * _length(cell) for cell in row)
        check_size(characters, source, _MAX_CHARACTERS)
    shared = [_length(text) for text in _elements(archive, "xl/sharedStrings.xml", "si")]
    for sheet in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
        filled = height = width = 0
        for cell in (cell for row in _elements(archive, sheet, "row") for cell in row if len(cell)):
            filled += 1
            if cell.get("t") == "s":
                characters += shared[int(cell.findtext("{*}v") or 0)]
                check_size(characters, source, _MAX_CHARACTERS)
            if place := re.fullmatch(r"([A-Z]+)(\d+)", cell.get("r", "")):
                column = sum((ord(letter) - 64) * 26**power for power, letter in enumerate(place[1][::-1]))
                height, width = max(height, int(place[2])), max(width, column)
        if height * width > _MAX_EMPTY_CELLS + 10 * filled:
            raise ValueError(
                f"{source} has a stray cell far from its table, which makes it {height:,} rows by {width:,}"
                " columns; delete that cell (Ctrl+End leads there)"
            )


def _elements(archive: zipfile.ZipFile, member: str, tag: str) -> Iterator[etree._Element]:
    if member in archive.namelist():
        for _, element in etree.iterparse(archive.open(member), tag="{*}" + tag, resolve_entities=False):
            yield element
            element.clear()


def _length(element: etree._Element) -> int:
    return sum(map(len, element.itertext()))


def _repeats(element: etree._Element) -> int:
    return math.prod(int(count) for name, count in element.items() if name.endswith("-repeated"))
