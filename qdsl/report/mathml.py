"""Expressions as MathML. Long lists, long sums and deep nesting are truncated, to keep the page small."""

# ruff: noqa: RUF001 - mathematical characters are the subject here

from collections.abc import Sequence
from enum import IntEnum, auto
from xml.etree.ElementTree import Element

from qdsl._utils.text import truncate_text
from qdsl.report.markup import Content, build_element, interleave
from qdsl.report.tables import select_display_indices
from qdsl.syntax import ast

_MAX_NODES = 400
_MAX_DEPTH = 40
_MAX_ITEMS = 10
_MAX_MATRIX_SIDE = 6
_MAX_TEXT_WIDTH = 60

_GREEK_NAMES = "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_GREEK_LETTERS = dict(zip(_GREEK_NAMES.split(), "αβγδεζηθκλμνξπρστφχψω", strict=True))
_OPERATOR_SYMBOLS = {"-": "−", "==": "=", "!=": "≠", "<=": "≤", ">=": "≥", "in": "∈", "not in": "∉", "*": "⋅"}
_OPERATOR_SYMBOLS |= {"and": "∧", "or": "∨", "not": "¬", "%": "mod"}
_LARGE_OPERATORS = {"sum": "∑", "prod": "∏", "all": "⋀", "any": "⋁"}
_NAMED_OPERATORS = ("min", "max", "argmin", "argmax", "mean", "std", "logsumexp")
_FENCES = {"abs": "||", "floor": "⌊⌋", "ceil": "⌈⌉"}


class Precedence(IntEnum):
    """Operator precedence. An operand below the required precedence is parenthesized."""

    ANY = auto()
    OR = auto()
    AND = auto()
    COMPARISON = auto()
    SUM = auto()
    TERM = auto()
    """A negation or a large operator, whose scope would include a factor to its right."""
    PRODUCT = auto()
    POWER = auto()
    ATOM = auto()


type MathNode = tuple[Element, Precedence]


def build_row(*content: Content) -> Element:
    return build_element("mrow", *content)


def build_operator(symbol: str) -> Element:
    return build_element("mo", _OPERATOR_SYMBOLS.get(symbol, symbol))


def build_text(text: str) -> Element:
    return build_element("mtext", text, class_="words")


def build_fenced(pair: str, *content: Content) -> Element:
    return build_row(
        build_element("mo", pair[0], form="prefix"), build_row(*content), build_element("mo", pair[1], form="postfix")
    )


def build_list(items: Sequence[Element]) -> Element:
    return build_row(*interleave(build_operator(","), items))


def build_table(rows: Sequence[Sequence[Element]], kind: str) -> Element:
    return build_element(
        "mtable",
        *(build_element("mtr", *(build_element("mtd", cell) for cell in cells)) for cells in rows),
        class_=kind,
    )


def build_identifier(name: str) -> Element:
    return build_element("mi", _GREEK_LETTERS.get(name, truncate_text(name, _MAX_TEXT_WIDTH)))


class Typesetter:
    """Typesets the expressions of one statement. `declared` holds the names that may shadow a built-in."""

    def __init__(self, declared: set[str]) -> None:
        self._declared = declared
        self._node_count = self._depth = 0

    def typeset(self, node: ast.Expression, min_precedence: Precedence = Precedence.ANY) -> Element:
        return _parenthesize(self._visit(node), min_precedence)

    def typeset_items(
        self,
        items: Sequence[ast.Expression],
        min_precedence: Precedence = Precedence.ANY,
        max_items: int = _MAX_ITEMS,
    ) -> list[Element]:
        return [
            build_operator("…") if index is None else self.typeset(items[index], min_precedence)
            for index in select_display_indices(len(items), max_items)
        ]

    def typeset_clauses(self, clauses: Sequence[ast.Clause]) -> list[Element]:
        return [
            self._typeset_loop(clause) if isinstance(clause, ast.For) else self.typeset(clause.condition)
            for clause in clauses
        ]

    def typeset_limits(self, operator: Element, clauses: Sequence[ast.Clause]) -> Element:
        return build_element(
            "munder", operator, build_table([[clause] for clause in self.typeset_clauses(clauses)], "limits")
        )

    def typeset_set(self, node: ast.Expression) -> Element:
        """Typeset `node` in set notation if it is a list, and as an ordinary expression otherwise."""
        return (
            build_fenced("{}", build_list(self.typeset_items(node.items)))
            if isinstance(node, ast.List)
            else self.typeset(node, Precedence.SUM)
        )

    def _visit(self, node: ast.Expression) -> MathNode:
        self._node_count += 1
        if self._node_count > _MAX_NODES or self._depth > _MAX_DEPTH:
            return build_operator("⋯"), Precedence.ATOM
        self._depth += 1
        formula = self._typeset_expression(node)
        self._depth -= 1
        return formula

    def _typeset_expression(self, node: ast.Expression) -> MathNode:
        match node:
            case ast.Arithmetic() if node.operators[0] in "+-":
                return self._typeset_chain(node.operands, node.operators, Precedence.TERM), Precedence.SUM
            case ast.Arithmetic():
                return self._typeset_product(node)
            case ast.Comparison():
                return self._typeset_chain(node.operands, node.operators, Precedence.SUM), Precedence.COMPARISON
            case ast.Logic():
                precedence = Precedence.AND if node.operator == "and" else Precedence.OR
                return self._typeset_chain(
                    node.operands, [node.operator] * len(node.operands), Precedence.COMPARISON
                ), precedence
            case ast.Unary():
                return build_row(
                    build_operator(node.operator), self.typeset(node.operand, Precedence.PRODUCT)
                ), Precedence.TERM
            case ast.Power():
                base, exponent = self.typeset(node.base, Precedence.ATOM), self.typeset(node.exponent)
                power = (
                    build_element("msubsup", *base, exponent)
                    if base.tag == "msub"
                    else build_element("msup", base, exponent)
                )
                return power, Precedence.POWER
            case ast.Conditional():
                return self._typeset_cases(node), Precedence.TERM
            case ast.Call():
                return self._typeset_call(node)
            case ast.Number():
                return _typeset_number(node.value)
            case ast.Attribute() if node.name.name == "T":
                return build_element(
                    "msup", self.typeset(node.target, Precedence.ATOM), build_operator("⊤")
                ), Precedence.POWER
        return self._typeset_atom(node), Precedence.ATOM

    def _typeset_atom(self, node: ast.Expression) -> Element:
        match node:
            case ast.Name():
                return (
                    build_element("mi", "∞") if self._get_builtin_name(node) == "inf" else build_identifier(node.name)
                )
            case ast.String():
                return build_element("mtext", f"“{truncate_text(node.value, _MAX_TEXT_WIDTH)}”")
            case ast.Range():
                return build_fenced(
                    "{}", build_list([self.typeset(node.first), build_operator("…"), self.typeset(node.last)])
                )
            case ast.List():
                return self._typeset_list(node)
            case ast.Comprehension():
                content = build_row(
                    self.typeset(node.body), build_operator(":"), build_list(self.typeset_clauses(node.clauses))
                )
                return content if node.generator else build_fenced("[]", content)
            case ast.Slice():
                bounds = [node.start, node.stop, *([node.step] if node.step else [])]
                return build_row(
                    *interleave(
                        build_element("mtext", ":"), (self.typeset(bound) if bound else build_row() for bound in bounds)
                    )
                )
            case ast.Index():
                target = self.typeset(node.target, Precedence.ATOM)
                target = build_fenced("()", target) if isinstance(node.target, ast.Index) else target
                return build_element("msub", target, build_list(self.typeset_items(node.indices)))
            case ast.Attribute():
                return build_row(
                    self.typeset(node.target, Precedence.ATOM), build_element("mtext", f".{node.name.name}")
                )
        raise TypeError(f"no notation for {type(node).__name__}")

    def _get_builtin_name(self, node: ast.Expression) -> str | None:
        return node.name if isinstance(node, ast.Name) and node.name not in self._declared else None

    def _typeset_chain(
        self, operands: Sequence[ast.Expression], operators: Sequence[str], min_precedence: Precedence
    ) -> Element:
        children: list[Element] = []
        for index in select_display_indices(len(operands), 2 * _MAX_ITEMS):
            if index is None:
                children.append(build_operator("⋯"))
                continue
            operand = self.typeset(operands[index], min_precedence)
            if index > 0:
                children.append(build_operator(operators[index - 1]))
                has_leading_sign = min_precedence == Precedence.TERM and "".join(operand.itertext()).startswith(
                    ("+", "−")
                )
                operand = build_fenced("()", operand) if has_leading_sign else operand
            children.append(operand)
        return build_row(*children)

    def _typeset_product(self, node: ast.Arithmetic) -> MathNode:
        first = node.operands[0]
        if isinstance(first, ast.Unary) and first.operator == "-" and not {"%", "//"} & set(node.operators):
            unsigned_product = ast.Arithmetic(node.span, (first.operand, *node.operands[1:]), node.operators)
            return build_row(build_operator("-"), self.typeset(unsigned_product, Precedence.PRODUCT)), Precedence.TERM
        left = self._visit(first)
        for operator, operand in zip(node.operators[:_MAX_ITEMS], node.operands[1:], strict=False):
            left = _typeset_multiplication(left, operator, self._visit(operand))
        return (build_row(left[0], build_operator("⋯")), Precedence.TERM) if len(node.operators) > _MAX_ITEMS else left

    def _typeset_list(self, node: ast.List) -> Element:
        rows = [item for item in node.items if isinstance(item, ast.List)]
        if not rows or len(rows) < len(node.items):
            return build_fenced("[]", build_list(self.typeset_items(node.items)))
        row_indices = select_display_indices(len(rows), _MAX_MATRIX_SIDE)
        cells = [
            [build_operator("⋮")]
            if index is None
            else self.typeset_items(rows[index].items, max_items=_MAX_MATRIX_SIDE)
            for index in row_indices
        ]
        return build_fenced("[]", build_table(cells, "matrix"))

    def _typeset_cases(self, node: ast.Conditional) -> Element:
        cases = [
            [self.typeset(node.then), build_row(build_text("if"), self.typeset(node.condition))],
            [self.typeset(node.otherwise), build_text("otherwise")],
        ]
        return build_row(build_operator("{"), build_table(cases, "cases"))

    def _typeset_loop(self, loop: ast.For) -> Element:
        names = build_list([build_identifier(target.name) for target in loop.targets])
        match loop.items:
            case ast.Range(first=first, last=last):
                return build_row(
                    self.typeset(first, Precedence.SUM),
                    build_operator("≤"),
                    names,
                    build_operator("≤"),
                    self.typeset(last, Precedence.SUM),
                )
            case ast.Call(function=function, arguments=bounds) if (
                self._get_builtin_name(function) == "range" and 0 < len(bounds) < 3
            ):
                lower = self.typeset(bounds[0], Precedence.SUM) if len(bounds) == 2 else build_element("mn", "0")
                return build_row(
                    lower, build_operator("≤"), names, build_operator("<"), self.typeset(bounds[-1], Precedence.SUM)
                )
        return build_row(
            build_fenced("()", names) if len(loop.targets) > 1 else names,
            build_operator("in"),
            self.typeset_set(loop.items),
        )

    def _typeset_call(self, node: ast.Call) -> MathNode:
        name = self._get_builtin_name(node.function)
        keywords = [
            build_row(build_element("mtext", key.name), build_operator("="), self.typeset(value))
            for key, value in node.keywords
        ]
        if name and len(node.arguments) == 1 and (formula := self._typeset_builtin(name, node.arguments[0], keywords)):
            return formula
        function = build_element("mi", name) if name else self.typeset(node.function, Precedence.ATOM)
        items = self.typeset_items(node.arguments) + keywords
        starts = [tree.span.start for tree in (*node.arguments, *(value for _, value in node.keywords))]
        if len(items) == len(starts):  # a keyword of `columns` may precede a positional argument
            items = [items[index] for index in sorted(range(len(items)), key=starts.__getitem__)]
        return build_row(function, build_fenced("()", build_list(items))), Precedence.ATOM

    def _typeset_builtin(self, name: str, argument: ast.Expression, keywords: list[Element]) -> MathNode | None:
        """Typeset the built-in `name` of one `argument` in its mathematical notation; return None if it has none."""
        operator = build_element(
            "mo", _LARGE_OPERATORS.get(name, name), movablelimits="false", lspace="0", rspace="0.17em"
        )
        if isinstance(argument, ast.Comprehension) and argument.generator:
            if keywords or not (name in _LARGE_OPERATORS or name in _NAMED_OPERATORS):
                return None
            return build_row(
                self.typeset_limits(operator, argument.clauses), self.typeset(argument.body, Precedence.TERM)
            ), Precedence.TERM
        if name in _LARGE_OPERATORS:
            operator = build_element("munder", operator, build_list(keywords)) if keywords else operator
            return build_row(operator, self.typeset(argument, Precedence.TERM)), Precedence.TERM
        if name == "sqrt":
            return build_element("msqrt", self.typeset(argument)), Precedence.POWER
        return (build_fenced(_FENCES[name], self.typeset(argument)), Precedence.ATOM) if name in _FENCES else None


def _parenthesize(formula: MathNode, min_precedence: Precedence) -> Element:
    element, precedence = formula
    return build_fenced("()", element) if precedence < min_precedence else element


def _typeset_multiplication(left: MathNode, operator: str, right: MathNode) -> MathNode:
    if operator in ("/", "//"):
        fraction = build_element("mfrac", left[0], right[0])
        return (fraction, Precedence.POWER) if operator == "/" else (build_fenced("⌊⌋", fraction), Precedence.ATOM)
    if operator == "%":
        return build_row(
            _parenthesize(left, Precedence.POWER), build_operator("%"), _parenthesize(right, Precedence.POWER)
        ), Precedence.SUM
    if (
        operator == "@" and right[1] < Precedence.POWER and left[1] == Precedence.ATOM
    ):  # juxtaposition would read as a call
        return build_row(left[0], build_operator("@"), _parenthesize(right, Precedence.POWER)), Precedence.PRODUCT
    # A matrix product is written by juxtaposition, and so is a number before a name.
    is_juxtaposed = operator == "@" or (left[0].tag == "mn" and right[0].tag == "mi")
    separator = (
        build_element("mspace", width="0.3em" if operator == "@" else "0.1em") if is_juxtaposed else build_operator("*")
    )
    has_mixed_products = operator == "@" and any(child.text == _OPERATOR_SYMBOLS["*"] for child in left[0])
    return build_row(
        _parenthesize(left, Precedence.POWER if has_mixed_products else Precedence.PRODUCT),
        separator,
        _parenthesize(right, Precedence.POWER),
    ), Precedence.PRODUCT


def _typeset_number(value: int | float) -> MathNode:
    mantissa, _, exponent = repr(value).partition("e")
    number = build_element("mn", truncate_text(mantissa, _MAX_TEXT_WIDTH).replace("-", "−"))
    if exponent:
        number = build_row(
            number,
            build_operator("×"),
            build_element("msup", build_element("mn", "10"), _typeset_number(int(exponent))[0]),
        )
    return number, Precedence.TERM if value < 0 else Precedence.PRODUCT if exponent else Precedence.ATOM
