import json
import random
from pathlib import Path

from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment, Keyword, Name, Number, Operator, String, Text
from support.random_programs import make_random_program

from qdsl.editor.highlighting import build_textmate_grammar

VSCODE = Path(__file__).parents[2] / "editors" / "vscode"


def tokenize_text(text):
    return [(kind, word.strip()) for kind, word in get_lexer_for_filename("a.qst").get_tokens(text) if word.strip()]


def test_token_types():
    assert tokenize_text('real x powers 1..2.5e3 start weight <= "#" # for') == [
        (Keyword, "real"),
        (Name, "x"),
        (Keyword.Pseudo, "powers"),
        (Number, "1"),
        (Operator, ".."),
        (Number, "2.5e3"),
        (Keyword.Pseudo, "start"),
        (Name, "weight"),
        (Operator, "<="),
        (String, '"#"'),
        (Comment.Single, "# for"),
    ]


def test_token_type_depends_on_context():
    kinds = [kind for kind, word in tokenize_text("sum(t.sum) + f(sum, t.for) for i in 1..n") if word.isalpha()]
    assert kinds == [
        *(Name.Builtin, Name, Name.Attribute, Name.Function, Name, Name, Name.Attribute),
        *(Operator.Word, Name, Operator.Word, Name),
    ]


def test_every_token_of_a_valid_program_has_a_rule():
    rng = random.Random(4)
    assert not [word for _ in range(50) for kind, word in tokenize_text(make_random_program(rng)) if kind is Text]


def test_the_textmate_grammar_is_up_to_date():
    saved = json.loads((VSCODE / "qst.tmLanguage.json").read_text(encoding="utf-8"))
    assert saved == build_textmate_grammar(), (
        "run: python -m qdsl.editor.highlighting > editors/vscode/qst.tmLanguage.json"
    )
