"""The doctor's findings for a running application."""

from dataclasses import dataclass
from html import escape
from typing import Any


@dataclass(frozen=True, repr=False)
class Findings:
    """Prints as the doctor's report, and shows as HTML in a notebook."""

    data: dict[str, Any]
    """One application, as in `spillgate doctor --format json`."""
    text: str
    html: str
    """A whole page, as from `spillgate doctor --format html`."""

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        # The frame keeps the report's styles and the notebook's apart.
        frame = 'sandbox style="width: 100%; height: 40em; border: 0"'
        return f'<iframe {frame} srcdoc="{escape(self.html)}"></iframe>'
