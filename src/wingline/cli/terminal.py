"""Printing of text that another machine or a user's file supplied."""


def sanitize_text(text: str) -> str:
    """Replace control characters, so that remote text cannot inject terminal escape sequences."""
    return "".join(character if character.isprintable() else " " for character in text)


def sanitize_lines(text: str) -> str:
    """Apply `sanitize_text` to each line, and keep the line breaks."""
    return "\n".join(map(sanitize_text, text.split("\n")))
