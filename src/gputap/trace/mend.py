"""Makes valid JSON of one damaged event, for the kinds of damage that profilers are known to write."""

import re

NEXT_KEY = r'\s*"[^"\n]*"\s*:'
# A quote ends a string only if what follows could follow one.
STRING_END = {
    "key": re.compile(r'"(?=\s*:)'),
    "{": re.compile(rf'"(?=\s*(?:,{NEXT_KEY}|,?\s*\}}\s*(?:[,\]}}]|$)))'),
    "[": re.compile(r'"(?=\s*[,\]])'),
}
SOUND_STRING = re.compile(r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"(?=\s*[,:\]}])')
NEEDS_ESCAPE = re.compile(r'\\["\\]|["\\\x00-\x1f]')
LONE_SURROGATE = re.compile(r"(\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\u[dD][89a-fA-F]\w\w")
WORD = re.compile(r'[^\s,:\[\]{}"]+')
LITERAL = re.compile(r"true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?")


def mend(damaged: bytes) -> bytes:
    """Bytes that are not UTF-8 are replaced; quotes, backslashes and line ends inside a string are escaped;
    a missing value or a bare word such as `inf` becomes null; a last comma goes. The result may still be invalid."""
    text = LONE_SURROGATE.sub(lambda found: found[1] or "\ufffd", damaged.decode(errors="replace"))
    pieces, containers, at = [""], ["["], 0
    while at < len(text):
        character, end = text[at], at + 1
        piece = character
        if character.isspace():
            at = end
            continue
        if sound := SOUND_STRING.match(text, at):
            piece, end = sound[0], sound.end()
        elif character == '"':
            is_key = containers[-1] == "{" and pieces[-1] != ":"
            if not (closing := STRING_END["key" if is_key else containers[-1]].search(text, end)):
                return damaged
            piece, end = f'"{NEEDS_ESCAPE.sub(_escape, text[end : closing.start()])}"', closing.end()
        elif word := WORD.match(text, at):
            piece, end = word[0] if LITERAL.fullmatch(word[0]) else "null", word.end()
        elif character in "{[":
            containers.append(character)
        elif character in ",}]":
            if pieces[-1] == ":":
                pieces.append("null")
            elif pieces[-1] == ",":
                pieces.pop()
            if character != "," and len(containers) > 1:
                containers.pop()
        pieces.append(piece)
        at = end
    return "".join(pieces).encode()


def _escape(found: re.Match[str]) -> str:
    return found[0] if len(found[0]) == 2 else f"\\u{ord(found[0]):04x}"
