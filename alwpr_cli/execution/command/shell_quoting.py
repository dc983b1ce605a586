"""Quoting of a path or a string input for the position at which a shell script uses it."""

import re
import shlex

_EXPANSION = r"\\.|`|\$\("
_HERE_DOCUMENT = r"""(?<!<)<<-?[ \t]*(?P<quote>['"\\]?)(?P<delimiter>[A-Za-z_][\w-]*).*\n"""
# The tokens that open or close a construct, by the token that opened the innermost one.
_TOKEN_PATTERNS = {"'": re.compile("'"), '"': re.compile(f'{_EXPANSION}|"'), "<<": re.compile(_EXPANSION)}
_UNQUOTED_PATTERN = re.compile(rf"""{_EXPANSION}|['"()]|(?<![^\s;])#.*|{_HERE_DOCUMENT}""")
_CLOSING_TOKENS = {"'": "'", '"': '"', "`": "`", "(": ")", "$(": ")"}
_NESTED_SHELL_PATTERN = re.compile(r"\b((ba|da|k|z)?sh\s+([-\w]+\s+)*?-\w*c|eval|ssh\s+[^-\s]\S*)\s+\Z")

# Delimits the text that `quote_marked_text` quotes. No command, template or input can contain it.
QUOTE_MARKER = "\0"


def quote_marked_text(script: str) -> str:
    """Quote each part of `script` that is between two QUOTE_MARKERs, and remove those."""
    parts = script.split(QUOTE_MARKER)
    parts[1::2] = [
        quote_after(QUOTE_MARKER.join(parts[:index:2]), parts[index]) for index in range(1, len(parts), 2)
    ]
    return "".join(parts)


def quote_after(prefix: str, text: str) -> str:
    """Quote `text`, which has no newline, so that the shell reads it literally after the script `prefix`."""
    stack, position = [("", 0)], 0  # each open construct, as its opening token and the index after that
    while match := _TOKEN_PATTERNS.get(stack[-1][0], _UNQUOTED_PATTERN).search(prefix, position):
        token, position = match[0], match.end()
        if token == _CLOSING_TOKENS.get(stack[-1][0]):
            stack.pop()
        elif token in _CLOSING_TOKENS:
            stack.append((token, position))
        elif token.startswith("<<"):
            if end := re.compile(rf"^\t*{match['delimiter']}\n", re.MULTILINE).search(prefix, position):
                position = end.end()
            elif match["quote"]:
                return text
            else:
                stack.append(("<<", position))
    token, start = stack[-1]
    if token in ("'", '"'):
        if _NESTED_SHELL_PATTERN.search(prefix, 0, start - 1):
            script = prefix[start:]
            text = quote_after(re.sub(r'\\([\\"$`])', r"\1", script) if token == '"' else script, text)
        text = token + shlex.quote(text) + token
    else:
        text = re.sub(r"[\\$`]", r"\\\g<0>", text) if token == "<<" else shlex.quote(text)
    # The shell removes one level of backslashes from the text between backquotes.
    return re.sub(r"[\\`]", r"\\\g<0>", text) if any(token == "`" for token, _ in stack) else text
