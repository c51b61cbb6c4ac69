"""Writes the manual's C++ blocks as source files, and prints the programs' names: extract.py FOLDER

A block with `int main` is a program, and gets a file of its own, exactly as it stands. All the
others go into fragments.cpp, those of guide.md in the namespace `pages::guide_page`, where
context.h declares what they take for granted. A block that defines a function or a template stands
in that namespace itself, and any other is the body of a function.
"""

import re
import sys
from pathlib import Path

from pages import Block, Page, manual

INCLUDE = re.compile(r"(?m)^#include.*")
DEFINITION = re.compile(r"(?m)^(template <|namespace |[\w:<>&*, ]+ [\w:]+\([^;{]*\) \{)")


def name_of(page: Page) -> str:
    return re.sub(r"\W", "_", page.path.stem.lower())


def located(page: Page, block: Block, code: str) -> str:
    return f'#line {block.line} "{page.path}"\n{code}'


def sources(pages: list[Page]) -> dict[str, str]:
    files = {}
    includes = ["#include <encore/tests/docs/context.h>"]
    fragments = []
    for page in pages:
        blocks = [block for block in page.blocks if block.language == "cpp"]
        for number, block in enumerate(blocks, 1):
            if re.search(r"\bint main\(", block.code):
                files[f"{name_of(page)}_{number}"] = located(page, block, block.code)
                continue
            includes += INCLUDE.findall(block.code)
            code = located(page, block, INCLUDE.sub("", block.code))
            if not DEFINITION.search(block.code):
                code = f"void block_{number}() {{\n{code}}}\n"
            fragments.append(f"namespace pages::{name_of(page)}_page {{\n{code}}}")
    return files | {"fragments": "\n".join(includes + fragments) + "\n"}


def main(folder: Path) -> None:
    files = sources(manual())
    for name, text in files.items():
        path = folder / f"{name}.cpp"
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.write_text(text, encoding="utf-8")
    print(";".join(name for name in files if name != "fragments"), end="")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
