"""Names and values from outside, made fit to show."""


def printable(text: str) -> str:
    """Control characters, which XML forbids and a terminal obeys, become their escapes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def shortened(text: str, most: int = 80) -> str:
    """Without its middle, since long names often differ only at their ends."""
    kept = (most - 1) // 2
    return text if len(text) <= most else f"{text[:kept]}…{text[-kept:]}"
