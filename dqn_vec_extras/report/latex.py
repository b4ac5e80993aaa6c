"""A table as a LaTeX tabular that needs no package, and in which a user's names stay text."""

import re
from typing import Any

from dqn_vec_extras._common.text import printable
from dqn_vec_extras._common.writing import Bold
from dqn_vec_extras.report.tables import Table

COMMANDS = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", '"': r"\texttt{\char34}",
}  # fmt: skip
ESCAPED = {sign: "\\" + sign for sign in "{}$&#%_"}
IN_BRACES = {sign: "{" + sign + "}" for sign in "[*"}  # which the \\ of the row before would take for its own
# pdfLaTeX stops at a Greek letter, and names such as DrQ(ε) have them.
GREEK_NAMES = """alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon
                 phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega""".split()
GREEK = {letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", GREEK_NAMES, strict=True)}
REPLACEMENTS = str.maketrans(COMMANDS | ESCAPED | IN_BRACES | GREEK)


def as_text(cell: Any) -> str:
    text = printable(" ".join(str(cell).split())).translate(REPLACEMENTS)
    text = re.sub(r"(?<![^ (=])-(?=\d)", "$-$", text)  # a minus sign, where a hyphen would be too short
    return re.sub(r"([-',])(?=\1)", r"\1{}", text)  # two in a row would be joined into a dash or a quotation mark


def as_cell(cell: Any) -> str:
    return rf"{{\bfseries\boldmath {as_text(cell)}}}" if isinstance(cell, Bold) else as_text(cell)


def latex_table(table: Table) -> str:
    header, *rows = (" & ".join(map(as_cell, cells)) + r" \\" for cells in [table.header, *table.rows])
    comments = [f"% {line}" for line in table.note.splitlines()]
    begin = r"\begin{tabular}{" + "l" * len(table.header) + "}"
    return "\n".join([*comments, begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]) + "\n"
