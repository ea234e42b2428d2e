"""HTML as an element tree. A string inserted into it is always escaped, so no name or data value becomes markup."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, tostring

from qdsl.report.escaping import escape_controls

type Content = Element | str | None


def build_element(name: str, /, *content: Content, **attributes: str) -> Element:
    """Build the element `name` with `content`. In `attributes`, write `_` for `-`, and `class_` for `class`."""
    element = Element(
        name, {key.rstrip("_").replace("_", "-"): escape_controls(value) for key, value in attributes.items()}
    )
    for item in content:
        if isinstance(item, Element):
            element.append(item)
        elif item and len(element):
            element[-1].tail = (element[-1].tail or "") + escape_controls(item)
        elif item:
            element.text = (element.text or "") + escape_controls(item)
    return element


def interleave(separator: Content, items: Iterable[Element]) -> list[Content]:
    return [child for item in items for child in (separator, item)][1:]


def to_html(element: Element) -> str:
    return tostring(element, encoding="unicode", method="html")
