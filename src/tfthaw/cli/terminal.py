"""Text from a file, made safe to print."""


def printable(text: object) -> str:
    """`text` with every character that could steer a terminal spelled as its escape.

    That covers escape sequences, line breaks, and the marks that reverse or hide text.
    """
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
