"""HTML for reports and notebooks. Users' names stay text, and nothing is loaded from elsewhere."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from synergy_ml.base.text import printable
from synergy_ml.report.sheets import Sheet

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: white;
       max-width: 68rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem; margin-bottom: .3rem } h2 { font-size: 1.2rem; margin-top: 2.2rem }
.sheet { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; white-space: nowrap; font-size: 14px }
td:nth-child(n+10) { white-space: normal }
th { border-bottom: 2px solid #444 } td { border-bottom: 1px solid #e3e3e3 }
td:first-child { white-space: normal; overflow-wrap: anywhere; min-width: 12rem }
.answer { font-size: 1.25rem; font-weight: 600 }
pre { background: #f3f3f3; padding: .6rem .8rem; white-space: pre-wrap; overflow-wrap: anywhere }
h3 { font-size: 1.05rem; margin: 2rem 0 0 } li { margin: .25rem 0 }
a { color: #005a8f }
.note { color: #555; margin: .2rem 0 }
.warning { background: #fff4e0; border-left: 4px solid #d55e00; padding: .4rem .8rem }
figure { margin: 1.5rem 0; break-inside: avoid } img { width: 100% }
"""


def text(words: str) -> str:
    return escape(printable(words))


def paragraphs(texts: Iterable[str], style: str = "") -> str:
    """`style` is "answer", "note" or "warning"."""
    return "".join(f'<p class="{style}">{text(each)}</p>' for each in texts)


def command(words: str) -> str:
    return f"<pre>{text(words)}</pre>"


def table(sheet: Sheet, anchors: Mapping[str, str] | None = None) -> str:
    """A first cell that is a key of `anchors` links to that id."""
    sides = ["right" if header in sheet.right else "left" for header in sheet.headers]

    def row(tag: str, cells: Sequence[str]) -> str:
        texts = list(map(text, cells))
        if tag == "td" and anchors and cells[0] in anchors:
            texts[0] = f'<a href="#{anchors[cells[0]]}">{texts[0]}</a>'
        marked = (
            f'<{tag} style="text-align:{side}">{each}</{tag}>'
            for side, each in zip(sides, texts, strict=True)
        )
        return f"<tr>{''.join(marked)}</tr>\n"

    body = "".join(row("td", cells) for cells in sheet.rows)
    return (
        f'<div class="sheet"><table><thead>{row("th", sheet.headers)}</thead>{body}</table></div>'
    )


def figure(svg: bytes, description: str, anchor: str) -> str:
    source = "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    return f'<figure id="{anchor}"><img alt="{text(description)}" src="{source}"></figure>'


def page(title: str, parts: Iterable[str]) -> str:
    """It begins as `base.files.PAGE` expects."""
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"<title>{text(title)}</title><style>{_STYLE}</style></head><body>",
            f"<h1>{text(title)}</h1>",
            *parts,
            "</body></html>\n",
        ]
    )
