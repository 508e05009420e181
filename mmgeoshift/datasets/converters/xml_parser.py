"""Parse XML with line numbers and without entity expansion."""

import codecs
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from ...geometry.boxes import Size
from .text_parser import SourceLocation


@dataclass
class XMLElement(SourceLocation):
    """An XML element. Lookups search only direct children, so they skip a VOC object's parts.

    Attributes:
        tag: The element's tag.
        children: The child elements.
        text_chunks: The character data, as the parser delivered it.
    """

    tag: str
    children: list[XMLElement] = field(default_factory=list)
    text_chunks: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        """The character data, without surrounding whitespace."""
        return ''.join(self.text_chunks).strip()

    def find_all(self, tag: str) -> list[XMLElement]:
        """Find children by tag.

        Args:
            tag: The tag to match.

        Returns:
            The matching children.
        """
        return [child for child in self.children if child.tag == tag]

    def find_one(self, tag: str) -> XMLElement:
        """Find a child that must occur exactly once.

        Args:
            tag: The tag of the child.

        Returns:
            The child.
        """
        if len(matches := self.find_all(tag)) != 1:
            raise self.make_error(f'<{self.tag}> must have one <{tag}>, but has {len(matches)}')
        return matches[0]

    def get_name(self) -> str:
        """Read the required ``<name>`` child.

        Returns:
            Its non-empty text.
        """
        if not (node := self.find_one('name')).text:
            raise node.make_error('<name> is empty')
        return node.text

    def get_number(self, tag: str) -> float:
        """Read a required numeric child.

        Args:
            tag: The tag of the child.

        Returns:
            Its finite value.
        """
        node = self.find_one(tag)
        return node.parse_number(f'<{tag}>', node.text)

    def get_optional_number(self, tag: str) -> float:
        """Read an optional numeric child.

        Args:
            tag: The tag of the child.

        Returns:
            Its value, or 0 if it is absent or empty.
        """
        return self.get_number(tag) if any(node.text for node in self.find_all(tag)) else 0

    def get_size(self, tag: str, height_tag: str, width_tag: str) -> Size | None:
        """Read an image size.

        Args:
            tag: The tag of the child.
            height_tag: The tag of the height inside that child.
            width_tag: The tag of the width inside that child.

        Returns:
            ``(height, width)``, or None if it is absent or 0, which labelling tools write for an
            unknown size.
        """
        for node in self.find_all(tag):
            height, width = map(round, map(node.get_optional_number, (height_tag, width_tag)))
            if min(height, width) > 0:
                return height, width
        return None


def read_annotation(path: Path) -> XMLElement:
    """Parse a VOC or LabelMe file.

    Args:
        path: The XML file.

    Returns:
        The root ``<annotation>`` element.
    """
    data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    body = data.lstrip()  # expat allows no blank line above the declaration.
    line_offset = data.count(b'\n', 0, len(data) - len(body))
    parser = expat.ParserCreate()
    stack = [XMLElement(path, 1, '')]

    def get_location() -> SourceLocation:
        return SourceLocation(path, parser.CurrentLineNumber + line_offset)

    def start_element(tag: str, attributes: object) -> None:
        stack[-1].children.append(node := XMLElement(path, get_location().line, tag))
        stack.append(node)

    def reject_doctype(*declaration: object) -> None:
        raise ValueError('a DOCTYPE can define entities, and is not allowed')

    parser.StartElementHandler = start_element
    parser.EndElementHandler = lambda tag: stack.pop()
    parser.CharacterDataHandler = lambda text: stack[-1].text_chunks.append(text)
    parser.StartDoctypeDeclHandler = reject_doctype
    try:
        parser.Parse(body, True)
    except expat.ExpatError as error:
        raise get_location().make_error(f'bad XML: {expat.ErrorString(error.code)}') from error
    except (LookupError, ValueError) as error:  # Also an unsupported encoding.
        raise get_location().make_error(f'unsupported XML: {error}') from error
    [root] = stack[0].children
    if root.tag != 'annotation':
        raise root.make_error(f'expected <annotation>, not <{root.tag}>')
    return root
