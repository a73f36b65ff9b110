"""A titled table for notebooks. It takes the page's own text colour, so it suits any theme."""

from collections.abc import Iterable, Sequence
from html import escape

_RULE = "1px solid rgba(128,128,128,.35)"
_CELL = "padding:4px 12px;text-align:left;vertical-align:top;border:0;white-space:normal"


def card(title: str, badge: str, rows: Iterable[tuple[str, Sequence[str]]]) -> str:
    """Each row is a heading and its lines. Every string is shown as the text it is."""
    body = "".join(
        f'<tr style="background:none;border:0;border-top:{_RULE}">'
        f'<th style="{_CELL};width:7em;font-weight:normal;opacity:.7">{escape(heading)}</th>'
        f'<td style="{_CELL};overflow-wrap:anywhere">{"<br>".join(map(escape, lines))}</td></tr>'
        for heading, lines in rows
    )
    # The classes keep MathJax from reading a name with dollar signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" '
        f'style="max-width:48em;border:{_RULE};border-radius:6px">'
        f'<div style="padding:8px 12px"><b>{escape(title)}</b> '
        '<span style="margin-left:6px;padding:1px 9px;border-radius:9px;'
        f'background:rgba(66,133,244,.25)">{escape(badge)}</span></div>'
        '<table style="width:100%;margin:0;border:0;border-collapse:collapse;color:inherit">'
        f"{body}</table></div>"
    )
