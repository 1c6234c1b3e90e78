"""The doctor's findings for a running application."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, repr=False)
class Findings:
    """Prints as the doctor's report, and shows as HTML in a notebook."""

    data: dict[str, Any]
    """One application, as in `spillgate doctor --format json`."""
    text: str
    html: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.html
