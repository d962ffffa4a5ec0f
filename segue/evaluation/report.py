"""The HTML report: one file, with no script, that fetches nothing."""

import base64
import io
from collections.abc import Iterable
from html import escape
from pathlib import Path

from segue.errors import SegueError
from segue.evaluation.plots import Plot
from segue.evaluation.tables import Table

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a202c; background: white; max-width: 62rem;
       margin: 2rem auto; padding: 0 1rem }
h2 { font-size: 1.1rem; margin: 2rem 0 0 }
p { color: #4a5568; margin: .25rem 0 .75rem }
section { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .75rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #e2e8f0 }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
img { max-width: 100% }
"""


def write_report(
    path: Path, title: str, summary: str, tables: Iterable[Table], plots: Iterable[Plot]
) -> None:
    page = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head><body>",
        f"<h1>{escape(title)}</h1><p>{escape(summary)}</p>",
        *map(_table, tables),
        *map(_plot, plots),
        "</body></html>\n",
    ]
    try:
        path.write_text("\n".join(page), "utf-8", errors="replace")
    except OSError as error:
        raise SegueError(f"Cannot write the report to {path}: {error.strerror}.") from None


def _table(table: Table) -> str:
    def row(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    rows = "\n".join([row("th", table.header), *(row("td", cells) for cells in table.rows)])
    return (
        f"<section><h2>{escape(table.title)}</h2><p>{escape(table.note)}</p><table>{rows}</table></section>"
    )


def _plot(plot: Plot) -> str:
    caption, image = escape(plot[0]), io.BytesIO()
    plot[1].savefig(image, format="svg", metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
    return f'<section><h2>{caption}</h2><img alt="{caption}" src="{source}"></section>'
