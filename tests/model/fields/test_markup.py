import pytest

from feat2vec.model.fields.text import Text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('<P class="lead"><b>Oak</b> stool</P><li>flat<br/>pack</li>', "oak stool flat pack"),
        ("<style>p { color: red }</style>Caf&eacute; &amp; bar&nbsp;<!-- note -->", "cafe bar"),
        ("<best buy> if a <b and c> d, R&D", "best buy if a b and c d r"),
    ],
)  # fmt: skip
def test_markup_is_no_word(text, words):
    assert Text().tokens(text) == words.split()


def test_a_vocabulary_of_format_1_keeps_its_markup():
    encoder = Text().encoder({"tokens": ["li", "oak"], "weights": [1, 1]})
    assert [t for t in encoder.split("<ul><li>oak") if t not in encoder.rows] == ["ul"]
