"""Parsing of a Jinja template into a tree whose arithmetic and number formats are checked."""

import re
from collections.abc import Callable
from itertools import count
from typing import Any

from jinja2 import nodes
from jinja2.parser import Parser
from jinja2.visitor import NodeTransformer

from alwpr_cli.execution.command.number_formats import PlaceholderError

# The solver's own power operator with an operand, unless that is an odd integer, which preserves the sign.
_POWER_PATTERN = re.compile(r"[ \t]*(\*\*|\.?\^)[ \t]*(?!\d*[13579](?![\w.]|\s*(\*\*|\^)))(?:[-+({$\w.]|\Z)")
# bc applies the sign before the power.
_BC_PIPE_PATTERN = re.compile(r"[^\n|;]*\|\s*bc\b")
_TRAILING_MINUS_PATTERN = re.compile(r"(?<!-)-\Z")


class FormulaParser(Parser):
    """Rejects the formulas that Jinja groups differently from Python.

    Regrouping them would silently change the solver of a study that is resumed.
    """

    def parse_primary(self, *args: Any, **kwargs: Any) -> nodes.Expr:
        is_parenthesized = self.stream.current.type == "lparen"
        node = super().parse_primary(*args, **kwargs)
        vars(node)["is_parenthesized"] = is_parenthesized
        return node

    def parse(self) -> nodes.Template:
        tree = super().parse()
        for node in tree.find_all(nodes.BinExpr):
            if message := _describe_ambiguity(node):
                raise PlaceholderError(node.lineno, message)
        return tree


def _describe_ambiguity(node: nodes.BinExpr) -> str | None:
    left, right = (None if vars(side).get("is_parenthesized") else side for side in (node.left, node.right))
    match node, left, right:
        case nodes.Pow(), nodes.Neg(), _:
            return "Jinja reads -a**b as (-a)**b, unlike Python. Add parentheses, as in -(a**b)."
        case nodes.Pow(), nodes.Pow(), _:
            return "Jinja reads a**b**c as (a**b)**c, unlike Python. Add parentheses, as in a**(b**c)."
        case nodes.Mul(), nodes.Mod(left=nodes.Const(value=str())), _:
            return "'%f' % a * b repeats the text of a. Add parentheses, as in '%f' % (a * b)."
        case (nodes.And() | nodes.Or(), _, _) | (_, nodes.Const(value=str()), _):
            return None
        case _, _, nodes.Filter(name="int" | "round" | "abs" as name):
            remedy = f"Add parentheses, as in (a {node.operator} b) | {name}."
            return f"in a {node.operator} b | {name}, Jinja applies the filter to b alone. {remedy}"
    return None


def compute_power(base: Any, exponent: Any) -> Any:
    """Return `base ** exponent`. Raise ValueError if that is not real."""
    if isinstance(result := base**exponent, complex):
        raise ValueError(f"({base})**{exponent} is not a real number")
    return result


class PlaceholderRewriter(NodeTransformer):
    """Routes each number of a template through the filters of number_formats.py."""

    def __init__(self) -> None:
        self.needs_trial = False  # whether the template's validity depends on the range of its inputs
        self._indices = count()

    def get_visitor(self, node: nodes.Node) -> Callable[..., nodes.Node]:
        return self._rewrite_node

    def _rewrite_node(self, node: nodes.Node) -> nodes.Node:
        match self.generic_visit(node):
            case nodes.Output(nodes=children):
                self._rewrite_output(children)
            case nodes.Pow(left=base, right=exponent):
                # Jinja would compile (-1)**i to -1**i.
                return _apply_filter(base, "compute_power", exponent)
            case nodes.Mod(left=left, right=right):
                self.needs_trial = True
                return _apply_filter(left, "apply_modulo", right, self._locate_node(node))
            case nodes.Filter(name="format", node=nodes.Expr() as text, args=[_, *_] as args, dyn_args=None):
                return self._rewrite_node(nodes.Mod(text, nodes.Tuple(args, "load"), lineno=node.lineno))
            case nodes.Filter(name="join", node=nodes.Expr() as items) as join:
                join.node = _apply_filter(items, "format_items", self._locate_node(node))
            case nodes.Call(node=nodes.Getattr(node=text, attr="format")) as call:
                self.needs_trial = True
                args = [self._locate_node(node), *call.args]
                return nodes.Filter(
                    text, "apply_format_method", args, call.kwargs, call.dyn_args, call.dyn_kwargs
                )
        return node

    def _rewrite_output(self, children: list[nodes.Expr]) -> None:
        texts = [child.data if isinstance(child, nodes.TemplateData) else None for child in children]
        for index, child in enumerate(children):
            if texts[index] is not None:
                continue
            node = _apply_filter(child, "format_value", self._locate_node(child))
            before, after = index and texts[index - 1], "".join(filter(None, texts[index + 1 : index + 2]))
            power = _POWER_PATTERN.match(after)
            if power and not _BC_PIPE_PATTERN.match("".join(filter(None, texts[index:]))):
                self.needs_trial = True
                node = _apply_filter(
                    node, "reject_negative_base", *map(nodes.Const, (power[1], child.lineno))
                )
            if before and _TRAILING_MINUS_PATTERN.search(before[-2:]):
                children[index - 1] = nodes.TemplateData(before[:-1], lineno=child.lineno)
                node = _apply_filter(node, "prepend_minus")
            children[index] = node

    def _locate_node(self, node: nodes.Node) -> nodes.Const:
        return nodes.Const((node.lineno, next(self._indices)))


def _apply_filter(node: nodes.Expr, name: str, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, name, list(arguments), [], None, None, lineno=node.lineno)
