"""The syntax of expressions: a tokenizer and a precedence-climbing parser with Python's precedence.

Python's own parser is not used, since `lambda`, `yield` and `v(out)` are valid names here.
"""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from alwpr_cli.io.numerals import MINUS_SIGNS, parse_number

# Far more characters than a formula that is written by hand.
MAX_LENGTH = 4000
# Keeps every recursion over a tree well within Python's stack.
MAX_DEPTH = 100
# Bounds the evaluation time, since a reused derived quantity can double the tree at each level.
MAX_NODE_COUNT = 4000
# An error message quotes this many characters on each side of the position.
EXCERPT_RADIUS = 40

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_PRECEDENCES = {"or": 1, "and": 2, **dict.fromkeys(COMPARISONS, 4), "+": 5, "-": 5, "**": 8}
_PRECEDENCES |= dict.fromkeys(("*", "/", "//", "%"), 6)
_NOT_PRECEDENCE = 3
_SIGN_PRECEDENCE = 7
_NUMBER_PATTERN = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[EeDdQq][-+]?[0-9]+)?")
_TOKEN_PATTERNS = {
    "number": _NUMBER_PATTERN.pattern,
    "operator": rf"(?:and|or|not)\b|\*\*|//|[<>=!]=|[-+*/%<>()\[\],{MINUS_SIGNS}]",
    "name": r"[^\W\d]\w*|`[^`]+`",
    "string": r"'[^']*'|\"[^\"]*\"",
}
_REMEDIES = {
    "^": "Write ** for a power.",
    "=": "Compare with <, <=, >, >=, == or !=.",
    "&": "Write 'and'.",
    "|": "Write 'or'.",
    "!": "Write 'not'.",
    ",": "Write decimals with a point.",
    **dict.fromkeys("'\"`", "Close the quotes."),
}


class ExpressionError(ValueError):
    """An error at the character index `position` of an expression."""

    def __init__(self, message: str, position: int) -> None:
        super().__init__(message)
        self.position = position

    def format_message(self, text: str) -> str:
        """Return the message, followed by an excerpt of the expression `text` that marks the position."""
        start = max(0, self.position - EXCERPT_RADIUS)
        excerpt = "".join(c if c.isprintable() else " " for c in text[start : self.position + EXCERPT_RADIUS])
        marker = " " * (self.position - start) + "^"
        return f"at position {self.position + 1}, {self}\n    {excerpt}\n    {marker}"


@dataclass(frozen=True)
class Node:
    """A node of a syntax tree. Equal subtrees compare equal, wherever they are in the text."""

    position: int = field(default=0, compare=False, repr=False, kw_only=True)
    depth: int = field(default=1, compare=False, repr=False, init=False)
    node_count: int = field(default=1, compare=False, repr=False, init=False)


@dataclass(frozen=True)
class Number(Node):
    value: float


@dataclass(frozen=True)
class String(Node):
    value: str


@dataclass(frozen=True)
class Name(Node):
    name: str


@dataclass(frozen=True)
class Call(Node):
    """A function or an operator. `u[3]` calls "[]", `-x` calls "-", and `a < b < c` is an "and"."""

    function: str
    arguments: tuple[Node, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "depth", 1 + max((node.depth for node in self.arguments), default=0))
        object.__setattr__(self, "node_count", 1 + sum(node.node_count for node in self.arguments))
        _validate_depth(self.depth, self.position)
        if self.node_count > MAX_NODE_COUNT:
            message = f"the expression has more than {MAX_NODE_COUNT} terms, derived quantities included."
            raise ExpressionError(f"{message} Simplify it.", self.position)


def parse_expression(text: str, names: Collection[str] = ()) -> Node:
    """Return the syntax tree of `text`, or raise ExpressionError. Functions and names are not checked.

    Those of `names` that are no identifiers, such as `v(out)`, are recognized without backquotes.
    """
    if len(text) > MAX_LENGTH:
        message = f"the expression has {len(text)} characters, and the limit is {MAX_LENGTH}. Shorten it."
        raise ExpressionError(message, MAX_LENGTH)
    parser = _Parser(list(_tokenize(text, names)))
    root = parser.parse_operations(0, 1)
    parser.expect_token("")
    return root


def iterate_nodes(root: Node) -> Iterator[Node]:
    """Yield `root` and all nodes below it, from left to right."""
    yield root
    for argument in root.arguments if isinstance(root, Call) else ():
        yield from iterate_nodes(argument)


def list_names(*roots: Node) -> list[str]:
    """Return the distinct names in the trees `roots`, in order of appearance."""
    nodes = (node for root in roots for node in iterate_nodes(root))
    return list(dict.fromkeys(node.name for node in nodes if isinstance(node, Name)))


def replace_nodes(root: Node, get_replacement: Callable[[Node], Node | None]) -> Node:
    """Return `root` with each outermost node replaced for which `get_replacement` does not return None."""
    if (replacement := get_replacement(root)) is not None:
        return replacement
    if not isinstance(root, Call):
        return root
    return replace(root, arguments=tuple(replace_nodes(node, get_replacement) for node in root.arguments))


def _validate_depth(depth: int, position: int) -> None:
    if depth > MAX_DEPTH:
        raise ExpressionError(f"the operations are nested more than {MAX_DEPTH} deep. Use fewer.", position)


class _Token(NamedTuple):
    kind: str  # a key of _TOKEN_PATTERNS, or "end"
    text: str
    position: int


def _tokenize(text: str, names: Collection[str]) -> Iterator[_Token]:
    irregular_names = [n for n in names if n and not n.isidentifier() and not _NUMBER_PATTERN.fullmatch(n)]
    literals = "|".join(map(re.escape, sorted(irregular_names, key=len, reverse=True))) or "(?!)"
    patterns = {"literal": rf"(?:{literals})(?!(?<=\w)\w)", **_TOKEN_PATTERNS, "invalid": r"\S"}
    for match in re.finditer("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in patterns.items()), text):
        kind, token = str(match.lastgroup), match[0]
        if kind == "operator" and token in MINUS_SIGNS:
            token = "-"
        elif kind == "name":
            token = token.strip("`")
        yield _Token("name" if kind == "literal" else kind, token, match.start())
    yield _Token("end", "", len(text.rstrip()))


class _Parser:
    def __init__(self, tokens: list[_Token]) -> None:
        self._tokens = tokens[::-1]

    def parse_operations(self, min_precedence: int, depth: int) -> Node:
        """Parse an operand, and the following operators that bind at least as tightly as `min_precedence`."""
        _validate_depth(depth, self._tokens[-1].position)
        left = self._parse_operand(min_precedence, depth)
        compared: Node | None = None  # the right side of the preceding comparison
        while (token := self._tokens[-1]).kind == "operator":
            if (precedence := _PRECEDENCES.get(token.text, -1)) < min_precedence:
                break
            self._tokens.pop()
            right = self.parse_operations(
                _SIGN_PRECEDENCE if token.text == "**" else precedence + 1, depth + 1
            )
            if token.text in COMPARISONS and compared:
                comparison = Call(token.text, (compared, right), position=token.position)
                left = Call("and", (left, comparison), position=token.position)
            else:
                left = Call(token.text, (left, right), position=token.position)
            compared = right if token.text in COMPARISONS else None
        return left

    def expect_token(self, text: str) -> None:
        """Consume the operator `text`, or the end of the expression if `text` is empty."""
        if not self._accept_token(text):
            raise self._make_error(f"an operator or '{text}'" if text else "an operator")

    def _accept_token(self, text: str) -> bool:
        token = self._tokens[-1]
        if is_match := token.kind in ("operator", "end") and token.text == text:
            self._tokens.pop()
        return is_match

    def _parse_operand(self, min_precedence: int, depth: int) -> Node:
        position = self._tokens[-1].position
        if min_precedence <= _NOT_PRECEDENCE and self._accept_token("not"):
            return Call("not", (self.parse_operations(_NOT_PRECEDENCE, depth + 1),), position=position)
        if self._accept_token("+"):
            return self.parse_operations(_SIGN_PRECEDENCE, depth + 1)
        if self._accept_token("-"):
            operand = self.parse_operations(_SIGN_PRECEDENCE, depth + 1)
            if isinstance(operand, Number):
                return Number(-operand.value, position=position)
            return Call("-", (operand,), position=position)
        node = self._parse_atom(depth)
        if self._accept_token("["):
            node = Call("[]", (node, self.parse_operations(0, depth + 1)), position=position)
            self.expect_token("]")
        return node

    def _parse_atom(self, depth: int) -> Node:
        if self._accept_token("("):
            node = self.parse_operations(0, depth + 1)
            self.expect_token(")")
            return node
        if self._tokens[-1].kind not in ("number", "string", "name"):
            raise self._make_error("a number, a name or '('")
        kind, text, position = self._tokens.pop()
        if kind == "string":
            return String(text[1:-1], position=position)
        if kind == "number":
            try:
                return Number(parse_number(text), position=position)
            except ValueError as error:
                raise ExpressionError(f"{error}.", position) from None
        if not self._accept_token("("):
            return Name(text, position=position)
        arguments = [self.parse_operations(0, depth + 1)]
        while self._accept_token(","):
            arguments.append(self.parse_operations(0, depth + 1))
        self.expect_token(")")
        return Call(text, tuple(arguments), position=position)

    def _make_error(self, expected: str) -> ExpressionError:
        kind, text, position = self._tokens[-1]
        actual = "the expression ends" if kind == "end" else f"found '{text:.40}'"
        return ExpressionError(
            f"expected {expected}, but {actual}. {_REMEDIES.get(text, '')}".rstrip(), position
        )
