"""Syntax from other languages and from typeset mathematics, with the equivalent to suggest."""

# ruff: noqa: RUF001 - this module handles homoglyphs

COMMENT_DIAGNOSTIC = ("a comment starts with `#`", "write `# ...`")
COMMENT_MARKERS = r"//|--|%"

FOREIGN_SYMBOLS = (
    (r"&&?|∧", "`{}` is not an operator", "write `and`"),
    (r"\|\||∨", "`{}` is not an operator", "write `or`"),
    (r"\|", "`|` is not an operator", "write `a or b`, or `abs(x)` for an absolute value"),
    (r"===", "`===` is not an operator", "write `==`"),
    (r"<>|~=|!==|/=|=/=", "`{}` is not an operator", "write `!=` for unequal"),
    (r"=<|< =|⩽|≦", "`{}` is not an operator", "write `<=`"),
    (r"> =|⩾|≧", "`{}` is not an operator", "write `>=`"),
    (r"=>", "`=>` is not an operator", "write `>=` for at least, or `not a or b` for a implies b"),
    (r"->|→|⇒|⟹", "`{}` is not an operator", "write `not a or b` for a implies b"),
    (r":=|<-|←", "`{}` is not an operator", "write `=`"),
    (r"[-+*]=", "`{}` is not an operator", "a name is defined once; to add to the objective, write another statement"),
    (r"(?<=[\w)\]])!", "`!` is not an operator", "for the factorial of n, write `exp(lgamma(n + 1))`"),
    (r"!(?!=)|¬", "`{}` is not an operator", "write `not`"),
    (r"\?", "`?` is not an operator", "write `a if condition else b`"),
    (r"\.[*/^]", "`{}` is not an operator", "leave out the dot: operators already apply elementwise"),
    (r"%\*%", "`%*%` is not an operator", "write `@` for a matrix product"),
    (r"\.\.\.+|…|(?<=\d)–", "`{}` does not make a range", "write two dots, as in `1..5`, which includes both bounds"),
    (r"[⁻⁰¹²³⁴-⁹]+", "`{}` is not an operator", "write a power with `^`, as in `x^2`"),
    (r"[¼-¾⅐-⅞]", "`{}` is not a number", "write a fraction with `/`, as in `1/2`"),
    (r"ᵀ|(?<=[\w)\]])['′](?![^'\n]*')", "`{}` is not an operator", "write `.T` for a transpose"),
    (r"√", "`√` is not an operator", "write `sqrt(x)`"),
    (r"∑", "`∑` is not an operator", "write `sum(x[i] for i in range(n))`"),
    (r"∏", "`∏` is not an operator", "write `prod(x[i] for i in range(n))`"),
    (r"∀", "`∀` is not an operator", "end the statement with `for i in range(n)`"),
    (r"∈", "`∈` is not an operator", "write `in`"),
    (r"∞", "`∞` is not a number", "write `inf`"),
    (r"[{}]", "curly brackets are not used", "a list is `[1, 2, 3]`, and statements need nothing around them"),
    (r"\\", "a backslash is not needed", "a statement continues until the next keyword, over any number of lines"),
    (r"(?<=\w)\$(?=\w)", "`$` is not an operator", "a table's column is `t.name`"),
    (r"[$€£]", "`{}` is not valid here", "write a number without its unit"),
    (r"```\w*", "this is the fence of a Markdown code block", "delete the line"),
    (r"/\*|\"\"\"|'''", *COMMENT_DIAGNOSTIC),
    (r"[\"'“”‘’]", "this string has no closing quote", "close it on the same line"),
    (r"\x1b\[[\d;]*m", "this is a terminal's colour code", "save the model as plain text"),
    (r"[\x00\ufffd]", "the file is not UTF-8 text", "save it with the UTF-8 encoding"),
)
"""A pattern, the message with `{}` for what it matched, and the hint. The first that matches applies."""

KEYWORD_SYNONYMS = {
    "minimize": "min minimum minimise objective obj cost hamiltonian",
    "maximize": "max maximum maximise",
    "constraint": "constraints require assert ensure",
    "param": "parameter const constant data input",
    "let": "def define function fn set",
    "binary": "bool boolean bin bit qubit",
    "integer": "int",
    "real": "float double continuous",
    "choice": "enum categorical",
    "loglik": "likelihood loglikelihood",
    "output": "print return show display",
}
"""Synonyms of each statement keyword in other languages."""

FOREIGN_STATEMENT_PREFIXES = (
    (
        r"(?i)subject\s+to|such\s+that|s\.t\.|st\b",
        "start each condition with `constraint`, as in `constraint x + y <= 3`",
    ),
    (r"for(all|each)?\b", "the loop goes last, as in `constraint x[i] <= 1 for i in range(n)`"),
    (r"if\b", "the condition goes last, as in `constraint x[0] == 1 if n > 3`"),
    (r"(var|variable|dvar)\b", "declare a variable by its kind: binary, spin, integer, real, choice or permutation"),
    (r"(import|from|using|include)\b", 'functions are built in, and data comes from `table("file.csv")`'),
    (r"(?i)(end|solve)\b", "delete it: a model needs no closing statement"),
)
"""Line prefixes that have no equivalent keyword, and the hint for each."""

OPERATOR_SYNONYMS = {
    "where": "if",
    "when": "if",
    "forall": "for",
    "foreach": "for",
    "mod": "%",
    "div": "//",
    "xor": "!=",
    "is": "==",
    "to": "..",
    "from": "in",
}
"""Infix keywords of other languages, and their equivalents."""

STATEMENT_EXAMPLES = {
    "param": "param n = 8",
    "let": "let total = sum(x)",
    "output": "output total = sum(x)",
    "option": "option reads = 100",
    "binary": "binary x[n, n]",
    "spin": "spin s[n]",
    "integer": "integer k[n] in 0..9",
    "real": "real x[n] in [0, 1]",
    "choice": 'choice c[n] in ["red", "green"]',
    "permutation": "permutation p[n]",
    "partition": "partition route[3] of 1..9",
    "energy": "energy -s[0] * s[1]",
    "minimize": "minimize cost @ x",
    "maximize": "maximize value @ x",
    "loglik": "loglik y ~ normal(mu, sigma)",
    "penalty": "penalty 3 * x[0] * x[1]",
    "constraint": "constraint x[i] <= y[i] for i in range(n)",
    "prefer": "prefer sum(x) <= 4 weight 2",
}
"""An example of each statement."""
