"""Small files as people export them, and what `init` and an import make of them."""

import io
import json
import tomllib
import zipfile
from typing import NamedTuple
from xml.sax.saxutils import escape

from feat2vec.model.drafting import write_config
from feat2vec.model.schema import read_config
from feat2vec.model.sources import read_sources


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


def json_lines(records):
    return lines(*map(json.dumps, records))


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def workbook(**sheets):
    """An .xlsx file. Each sheet is a list of rows, and a tuple holds the day number of a date."""
    spreadsheet = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    relations = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def cell(place, value):
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        if isinstance(value, tuple):
            return f'<c r="{place}" s="1"><v>{value[0]}</v></c>'
        return "" if value is None else f'<c r="{place}"><v>{value}</v></c>'

    def relationships(*targets):
        links = (
            f'<Relationship Id="r{n}" Type="{relations}/{kind}" Target="{target}"/>'
            for n, (kind, target) in enumerate(targets)
        )
        return f"<Relationships>{''.join(links)}</Relationships>"

    listed = (f'<sheet name="{s}" sheetId="{n + 1}" r:id="r{n}"/>' for n, s in enumerate(sheets))
    parts = {
        "_rels/.rels": relationships(("officeDocument", "xl/workbook.xml")),
        "xl/workbook.xml": f'<workbook {spreadsheet} xmlns:r="{relations}">'
        f"<sheets>{''.join(listed)}</sheets></workbook>",
        "xl/_rels/workbook.xml.rels": relationships(
            *(("worksheet", f"worksheets/{n}.xml") for n in range(len(sheets)))
        ),
        "xl/styles.xml": f'<styleSheet {spreadsheet}><cellXfs><xf numFmtId="0"/>'
        '<xf numFmtId="22"/></cellXfs></styleSheet>',
    }
    for number, rows in enumerate(sheets.values()):
        cells = "".join(
            f'<row r="{r}">{"".join(cell(f"{c}{r}", v) for c, v in zip("ABCDEFGH", row))}</row>'
            for r, row in enumerate(rows, 1)
        )
        parts[f"xl/worksheets/{number}.xml"] = (
            f"<worksheet {spreadsheet}><sheetData>{cells}</sheetData></worksheet>"
        )
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in parts.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return content.getvalue()


class Drafted(NamedTuple):
    tables: dict
    """The config's."""
    records: dict
    """Of each table: by id, or a list if it has none."""
    messages: str

    def links(self, table):
        """Each interaction's user, item and weight."""
        keys = self.tables[table]
        refs = [n for n, field in keys["fields"].items() if "table" in field]
        return [
            (*(row[ref] for ref in refs), row.get(keys.get("weight"), 1))
            for row in self.records[table]
        ]


def init(folder, files, given=None, **options):
    """Saves the files, drafts a config of them or of the `given` paths, and reads its sources."""
    save(folder, files)
    config = folder / "feat2vec.toml"
    messages = write_config([folder / name for name in given or files], config, True, **options)
    sources = read_sources(*read_config(config))
    records = {
        name: dict(rows.keyed()) if sources.schema.tables[name].id else list(rows.records())
        for name, rows in sources.dataset().items()
    }
    tables = tomllib.loads(config.read_text())["tables"]
    return Drafted(tables, records, "\n".join(messages).replace(f"{folder}/", ""))
