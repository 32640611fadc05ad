"""Reading and writing S3's XML."""

import re
from collections.abc import Iterable
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml.ElementTree import XMLParser

from gateway.http import Response
from gateway.s3.errors import S3Error

NAMESPACE = "http://s3.amazonaws.com/doc/2006-03-01/"
DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
MAX_DEPTH = 8
MAX_ELEMENTS = 50_000

_UNSAFE = re.compile('[&<>"\x00-\x1f\x85\u2028\ud800-\udfff\ufffe\uffff]')
_SAFE_ASCII = bytes(code for code in range(128) if not _UNSAFE.match(chr(code)))
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}
_INTEGER = re.compile(r"-?[0-9]{1,18}")


def escape(text: str) -> str:
    return _UNSAFE.sub(lambda found: _ENTITIES.get(found[0]) or f"&#x{ord(found[0]):X};", text)


def needs_escape(text: str) -> bool:
    if text.isascii():
        return bool(text.encode().translate(None, _SAFE_ASCII))
    return _UNSAFE.search(text) is not None


def leaf(name: str, value: str | int | bool | None) -> str:
    """An element that holds text. None gives nothing."""
    if value is None:
        return ""
    return f"<{name}>{escape(value) if isinstance(value, str) else str(value).lower()}</{name}>"


def leaves(**values: str | int | bool | None) -> str:
    return "".join([leaf(name, value) for name, value in values.items()])


def branch(name: str, *children: str) -> str:
    """An element that holds other elements."""
    return f"<{name}>{''.join(children)}</{name}>"


def person(name: str, user: str) -> str:
    return branch(name, leaves(ID=user, DisplayName=user))


def xml_response(root: str, *children: str, headers: dict[str, str] | None = None) -> Response:
    body = f'{DECLARATION}<{root} xmlns="{NAMESPACE}">{"".join(children)}</{root}>'.encode()
    return Response(200, {"Content-Type": "application/xml"} | (headers or {}), body)


def malformed(why: str) -> S3Error:
    return S3Error("MalformedXML", f"The XML is not valid: {why}.")


def parse_integer(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) else None


class _BoundedBuilder(TreeBuilder):
    """Drops namespaces, which clients use as they please."""

    depth = 0
    elements = 0

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        self.depth += 1
        self.elements += 1
        if self.depth > MAX_DEPTH or self.elements > MAX_ELEMENTS:
            raise malformed(f"it may have {MAX_DEPTH} levels and {MAX_ELEMENTS} elements")
        return super().start(tag.rpartition("}")[2], {})

    def end(self, tag: str, /) -> Element:
        self.depth -= 1
        return super().end(tag.rpartition("}")[2])


class Node:
    """An element of a request."""

    def __init__(self, element: Element) -> None:
        self._element = element
        self.name = element.tag
        self.value = element.text or ""

    @property
    def names(self) -> list[str]:
        return [child.tag for child in self._element]

    def only(self, *names: str) -> Node:
        """Refuse other children, since a setting that is not understood must not be accepted."""
        if self.value.strip():
            raise malformed(f"{self.name} cannot hold text")
        for name in self.names:
            if name not in names:
                raise malformed(f"{self.name} cannot hold {name}")
        return self

    def all(self, name: str) -> list[Node]:
        return [Node(child) for child in self._element.findall(name)]

    def optional(self, name: str) -> Node | None:
        found = self.all(name)
        if len(found) > 1:
            raise malformed(f"{self.name} has more than one {name}")
        return found[0] if found else None

    def child(self, name: str) -> Node:
        if found := self.optional(name):
            return found
        raise malformed(f"{self.name} needs {name}")

    def text(self, name: str) -> str | None:
        found = self.optional(name)
        if found and found.names:
            raise malformed(f"{name} can hold only text")
        return found.value if found else None

    def texts(self, name: str) -> list[str]:
        return [child.value for child in self.all(name)]

    def choice(self, name: str, *choices: str) -> str:
        value = self.child(name).value.strip()
        if value not in choices:
            raise malformed(f"{name} must be {' or '.join(choices)}")
        return value

    def integer(self, name: str) -> int | None:
        text = self.text(name)
        number = None if text is None else parse_integer(text.strip())
        if text is not None and number is None:
            raise malformed(f"{name} must be a whole number")
        return number

    def boolean(self, name: str) -> bool:
        text = (self.text(name) or "false").strip().lower()
        if text not in ("true", "false"):
            raise malformed(f"{name} must be true or false")
        return text == "true"


def parse_xml(body: bytes, *roots: str) -> Node:
    parser = XMLParser(target=_BoundedBuilder(), forbid_dtd=True)
    try:
        parser.feed(body.lstrip())
        root = Node(parser.close())
    except (ParseError, ValueError, LookupError) as error:
        raise malformed(str(error)) from None
    if root.name not in roots:
        raise malformed(f"its root must be {roots[0]}")
    return root


def serialize(nodes: Iterable[Node]) -> str:
    return "".join(
        branch(node.name, serialize(map(Node, node._element))) if node.names else leaf(node.name, node.value)
        for node in nodes
    )
