"""HTML in a text, as shops keep it in their descriptions."""

import html
import re

_TAGS = (
    "a|abbr|b|big|code|em|font|i|mark|s|small|span|strike|strong|sub|sup|u|"
    "article|blockquote|body|br|button|caption|center|col|colgroup|d[dlt]|div|figcaption|figure|"
    "footer|h[1-6r]|head|header|html|iframe|img|input|label|li|link|meta|o:p|[ou]l|p|picture|pre|"
    "section|source|table|tbody|t[dhr]|tfoot|thead|title|video"
)
# Only known tags, with attributes that have values: `<best buy>` and `a <b and c> d` are words.
_MARKUP = re.compile(
    rf"<(style|script)\b[^<>]*>[^<]*</\1>|<!--[^<>]*-->|"
    rf"</?(?:{_TAGS})(?:\s[^<>=]*+=[^<>]*+)?\s*+/?>",
    re.IGNORECASE,
)
_ENTITY = re.compile(r"&#?\w{1,8};")


def without_markup(text: str) -> str:
    if "<" in text:
        text = _MARKUP.sub(" ", text)
    return _ENTITY.sub(lambda found: html.unescape(found[0]), text) if "&" in text else text
