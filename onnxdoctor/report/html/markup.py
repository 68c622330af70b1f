"""HTML from function calls. A plain string is always escaped; only `Markup` passes as it is."""

import html
from collections.abc import Iterable
from importlib import resources

from onnxdoctor.report.escaping import make_printable

# The page has no script and fetches nothing, and tells the browser to hold it to that.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class Markup(str):
    __slots__ = ()


Content = str | Iterable["Content"] | None


def tag(name: str, /, *content: Content, **attributes: object) -> Markup:
    """`name` can carry classes, as in "p.note". In attribute names, `_` stands for `-`."""
    name, *classes = name.split(".")
    attributes = {"class": " ".join(filter(None, classes)) or None, **attributes}
    written = "".join(
        f' {key.replace("_", "-")}="{escape_html(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{_join(content)}</{name}>")


def prose(text: str) -> list[str]:
    """Our messages put code between backticks."""
    parts = text.split("`") if text.count("`") % 2 == 0 else [text]
    return [tag("code", part) if index % 2 else part for index, part in enumerate(parts)]


def table(headings: Iterable[str], rows: Iterable[Iterable[Content]]) -> Markup:
    head = tag("tr", (tag("th", heading) for heading in headings))
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    return tag("div.scroll", tag("table", tag("thead", head), tag("tbody", body)))


def document(title: str, *content: Content) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    page = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"{tag('title', title)}<style>\n{style}</style></head>\n"
        f"{tag('body', tag('main', tag('h1', title), *content))}</html>"
    )
    # ASCII survives whatever encoding a shell's redirection applies.
    return page.encode("ascii", "xmlcharrefreplace").decode("ascii")


def _join(content: Content) -> str:
    if content is None or isinstance(content, Markup):
        return content or ""
    return escape_html(content) if isinstance(content, str) else "".join(map(_join, content))


def escape_html(text: str) -> str:
    """Safe between tags and inside quoted attributes."""
    return html.escape(make_printable(text), quote=True)
