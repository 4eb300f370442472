"""Renders a template into one file that needs no network."""

import os
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gatework.base.output import atomic_write
from gatework.base.overwriting import PAGE


def render_page(template: str, **values: Any) -> str:
    """The HTML of a whole page.

    Args:
        template: A file in `templates` that extends `page.html`.
        **values: Its variables. Every one is escaped.
    """
    environment = Environment(
        loader=PackageLoader("gatework.reports"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    plotly = Markup((files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"))
    return environment.get_template(template).render(plotly=plotly, **values)


def write_page(template: str, path: str | os.PathLike[str], **values: Any) -> None:
    """Write what `render_page` gives, atomically.

    Args:
        template: As for `render_page`.
        path: The file to write.
        **values: As for `render_page`.
    """
    html = render_page(template, **values)
    with atomic_write(path, PAGE) as file:
        file.write(html.encode("utf-8", "replace"))
