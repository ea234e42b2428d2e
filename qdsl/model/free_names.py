"""Free-name analysis of syntax trees."""

from dataclasses import fields
from functools import cache

from qdsl.syntax import ast


def find_free_names(tree: object, bound_names: frozenset[str] = frozenset()) -> list[ast.Name]:
    """Return the names that `tree` uses and neither it nor `bound_names` defines, in binding order."""
    names: list[ast.Name] = []
    _collect_free_names(tree, bound_names, names)
    return names


def _collect_free_names(tree: object, bound_names: frozenset[str], names: list[ast.Name]) -> None:
    if type(tree) is ast.Name:
        if tree.name not in bound_names:
            names.append(tree)
    elif type(tree) is tuple:
        for item in tree:
            _collect_free_names(item, bound_names, names)
    elif type(tree) is ast.Call:
        children = (tree.function, tree.arguments, *(value for _, value in tree.keywords))
        _collect_free_names(children, bound_names, names)
    elif type(tree) is ast.Comprehension:
        _collect_under_clauses(tree.body, tree.clauses, bound_names, names)
    elif type(tree) is ast.ModelStatement:
        _collect_under_clauses(
            (tree.body, tree.distribution, tree.weight, tree.priority), tree.clauses, bound_names, names
        )
    elif type(tree) is ast.Let and tree.indices:
        _collect_under_clauses((), tree.indices, bound_names, names)
        defined_names = {tree.name.name, *(clause.targets[0].name for clause in tree.indices)}
        _collect_free_names(tree.body, bound_names | defined_names, names)
    elif type(tree) is ast.Let:
        _collect_free_names(tree.body, bound_names | {parameter.name for parameter in tree.parameters or ()}, names)
    else:
        node_type: type = type(tree)
        for field_name in _get_child_fields(node_type):
            _collect_free_names(getattr(tree, field_name), bound_names, names)


def _collect_under_clauses(
    body: object, clauses: tuple[ast.Clause, ...], bound_names: frozenset[str], names: list[ast.Name]
) -> None:
    for clause in clauses:
        if isinstance(clause, ast.For):
            _collect_free_names(clause.items, bound_names, names)
            bound_names |= {target.name for target in clause.targets}
        else:
            _collect_free_names(clause.condition, bound_names, names)
    _collect_free_names(body, bound_names, names)


@cache
def _get_child_fields(node_type: type) -> tuple[str, ...]:
    """Return the fields of `node_type` that may hold uses of names."""
    if node_type in (ast.Number, ast.String) or not issubclass(node_type, ast.Expression | ast.Statement):
        return ()
    excluded = ("span", "name", "encoding", "operator", "operators")
    return tuple(field.name for field in fields(node_type) if field.name not in excluded)
