"""Reads the manual's Markdown: its code blocks, code spans, links and headings."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# A block in another language, or in none, is an error, so that no C++ escapes the compiler.
LANGUAGES = {"cpp", "sh", "console", "text", "cmake", "make", "python", "csv", "json"}


@dataclass(frozen=True)
class Block:
    language: str
    line: int  # of its first line of code, from 1
    code: str


@dataclass(frozen=True)
class Page:
    path: Path
    blocks: list[Block]
    prose: str  # all that is outside the blocks

    def spans(self) -> list[str]:
        return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", self.prose)]

    def links(self) -> list[str]:
        text = re.sub(r"`[^`]+`", "", self.prose)
        patterns = (r"\]\(([^)\s]+)[^)]*\)", r'(?:src|href)="([^"]+)"', r"(?m)^\[.+\]: (\S+)")
        return [link for pattern in patterns for link in re.findall(pattern, text)]

    def anchors(self) -> set[str]:
        """Those of the headings, by GitHub's rule."""
        headings = re.findall(r"(?m)^#+ (.+)", self.prose)
        return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings}


def parse(path: Path, text: str) -> Page:
    blocks, prose = [], []
    lines = enumerate(text.splitlines(), 1)
    for number, line in lines:
        opening = re.fullmatch(r"([ >]*)(```+|~~~+)(.*)", line)
        if not opening:
            prose.append(line)
            continue
        margin, fence, language = opening.groups()
        if language not in LANGUAGES:
            known = ", ".join(sorted(LANGUAGES))
            raise ValueError(f"{path}:{number}: give the block one of these languages: {known}")
        code = []
        for _, inner in lines:
            if inner == margin + fence:
                break
            code.append(inner.removeprefix(margin) + "\n")
        else:
            raise ValueError(f"{path}:{number}: the block is never closed")
        blocks.append(Block(language, number + 1, "".join(code)))
    return Page(path, blocks, "\n".join(prose))


def read(path: Path) -> Page:
    return parse(path, path.read_text(encoding="utf-8"))


def manual() -> list[Page]:
    return [read(path) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]]
