"""Lists what the installed headers declare."""

import re
from collections.abc import Iterator
from pathlib import Path

from pages import ROOT

NOT_CODE = r"decltype\(auto\)|//.*|/\*.*?\*/|^#.*|\"(?:\\.|[^\"\\])*\"|'(?:\\.|[^'\\])'"
TYPE = r"\b(?:class|struct) (?:\[\[\w+\]\] )?(\w+)(?: final)?(?: : [^{(]*)?\s*\{"
OTHERS = (r"\b(?:using|concept) (\w+) =", r"\bconstexpr \w+ (\w+) =", r"^[^(]*?(?<![:\w])(\w+)\(")


def installed() -> list[Path]:
    folders = ("core", "autograd", "ops", "nn")
    found = [path for folder in folders for path in ROOT.glob(folder + "/**/*.h")]
    return [path for path in found if not {"internal", "cpu"} & set(path.relative_to(ROOT).parts)]


def declarations(header: str) -> Iterator[tuple[list[str], str]]:
    """The namespace and the text of each declaration at namespace scope."""
    scopes: list[str] = []
    text, depth = "", 0
    for piece in re.split(r"([{};])", re.sub(NOT_CODE, "", header, flags=re.MULTILINE)):
        opened = re.fullmatch(r"\s*namespace ([\w:]+) ", text)
        if piece == "{" and opened:
            scopes.append(opened[1])
            text = ""
        elif piece == "}" and depth == 0:
            scopes.pop()
        else:
            text += piece
            depth += (piece == "{") - (piece == "}")
            if piece in ("}", ";") and depth == 0:
                yield "::".join(scopes).split("::"), text.strip()
                text = ""


def public_names(header: str) -> dict[str, set[str]]:
    """Each name, without `encore::`, and for a type the words of its part before `private:`."""
    names: dict[str, set[str]] = {}
    for scope, text in declarations(header):
        kind = re.search(TYPE, text)
        # The first name counts, since a function's body may declare others.
        matches = filter(None, (kind, *(re.search(each, text) for each in OTHERS)))
        found = min(matches, key=lambda match: match.start(1), default=None)
        if found and not {"internal", "detail"} & set(scope):
            words = re.findall(r"\w+", text.split("private:")[0]) if found is kind else []
            names.setdefault("::".join([*scope[1:], found[1]]), set()).update(words)
    return names


def all_public_names() -> dict[str, set[str]]:
    names: dict[str, set[str]] = {}
    for path in installed():
        for name, words in public_names(path.read_text(encoding="utf-8")).items():
            names.setdefault(name, set()).update(words)
    return names
