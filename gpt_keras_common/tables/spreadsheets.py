"""The rows of an Excel or OpenDocument workbook."""

import io
import warnings
import zipfile

from python_calamine import CalamineError, CalamineWorkbook

from gpt_keras_common.tables.rows import Row
from gpt_keras_common.text import check_size, first_few, plain_newlines

SPREADSHEET_KINDS = {".xlsx", ".xlsm", ".xls", ".ods"}
_MAX_UNPACKED_BYTES = 10**9


def spreadsheet_rows(raw: bytes, source: str) -> list[Row]:
    """The rows of the longest sheet, empty ones aside. Other sheets are named in a notice."""
    try:
        if zipfile.is_zipfile(io.BytesIO(raw)):
            with zipfile.ZipFile(io.BytesIO(raw)) as archive:
                check_size(
                    sum(member.file_size for member in archive.infolist()), source, _MAX_UNPACKED_BYTES
                )
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        sheets = {name: _rows(workbook, name) for name in workbook.sheet_names}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"cannot open {source} as a workbook ({error}); save it again, or as CSV") from error
    filled = [name for name, rows in sheets.items() if rows]
    if not filled:
        return []
    longest = max(filled, key=lambda name: len(sheets[name]))
    if others := [repr(name) for name in filled if name != longest]:
        warnings.warn(f"{source}: read the sheet {longest!r}, and not {first_few(others)}", stacklevel=1)
    return sheets[longest]


def _rows(workbook: CalamineWorkbook, sheet: str) -> list[Row]:
    values = workbook.get_sheet_by_name(sheet).to_python(skip_empty_area=False)
    rows = (Row(number, list(map(_as_typed, cells))) for number, cells in enumerate(values, start=1))
    return [row for row in rows if any(map(str.strip, row.cells))]


def _as_typed(value: object) -> str:
    """A workbook stores every number as a float, so a typed 5 comes back as 5.0."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return plain_newlines(str(value)).replace("\xa0", " ")
