"""Parse XML within limits, and build and serialize element trees."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.sax import ContentHandler, SAXParseException
from xml.sax.xmlreader import AttributesImpl

import defusedxml.sax

from wingline.errors import InputError
from wingline.missions.formats import parsing
from wingline.missions.formats.parsing import MAX_DOCUMENT_MB, parse_number

MAX_XML_TAGS = 2_000_000


class _TreeHandler(ContentHandler):
    """Drops prefixes without resolving them: ArcGIS and others write `xsi:` undeclared."""

    def __init__(self) -> None:
        super().__init__()
        self.builder = ElementTree.TreeBuilder()
        # Most events are text, so they go to the builder without a Python call.
        self.characters = self.builder.data  # type: ignore[assignment, method-assign]

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        self.builder.start(name.rpartition(":")[2], dict(attrs.items()))

    def endElement(self, name: str) -> None:
        self.builder.end(name.rpartition(":")[2])


def parse_xml(content: bytes) -> Element:
    """Return the root element without namespaces, whose versions vary. Entities are rejected."""
    parsing.check_size_limit(len(content), MAX_DOCUMENT_MB)
    parsing.check_count_limit(content.count(b"<"), MAX_XML_TAGS, "XML tags")
    handler = _TreeHandler()
    try:
        defusedxml.sax.parseString(content.lstrip(), handler)
    except defusedxml.DefusedXmlException as error:
        raise InputError("the XML declares entities, which are not accepted") from error
    except SAXParseException as error:
        position = f"line {error.getLineNumber()}, column {error.getColumnNumber()}"
        raise InputError(f"the XML is not well-formed: {error.getMessage()}: {position}") from error
    except (LookupError, ValueError) as error:  # Expat's errors for a declared encoding.
        raise InputError(f"its encoding cannot be read ({error}): save it as UTF-8") from error
    return handler.builder.close()


def get_text(element: Element, path: str) -> str:
    """Return the stripped text of the first element at `path`, or "" if there is none."""
    return (element.findtext(path) or "").strip()


def find_number[T](element: Element, path: str, default: T) -> float | T:
    text = get_text(element, path)
    return parse_number(text, path.rpartition("/")[2]) if text else default


def add_element(parent: Element, tag: str, text: object = None) -> Element:
    """Append and return a child. Characters that XML cannot represent become spaces."""
    child = ElementTree.SubElement(parent, tag)
    if text is not None:
        child.text = str(text)
        if not child.text.isprintable():
            child.text = "".join(char if char.isprintable() else " " for char in child.text)
    return child


def serialize_xml(root: Element) -> bytes:
    ElementTree.indent(root)
    # One `encode` call is faster than ElementTree's, which encodes each fragment separately.
    text = ElementTree.tostring(root, "unicode")
    return f"<?xml version='1.0' encoding='UTF-8'?>\n{text}".encode()
