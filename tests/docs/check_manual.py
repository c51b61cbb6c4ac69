"""Checks the manual against the tree, the installed headers and the program, which ENCORE names."""

import functools
import os
import re
import subprocess
import unittest
from pathlib import Path

import extract
import headers
import pages
from pages import ROOT, Page

NAMES = headers.all_public_names()
FLAG = r"(?<![\w-])--[a-z][a-z-]*"
QUALIFIED = r"(?<![\w:])(?:\w+::)+\w+"
CMAKE_TARGETS = {"encore::encore", "encore::io", "encore::mpi"}


def broken_links(page: Page) -> list[str]:
    broken = []
    for link in page.links():
        if re.match(r"\w+:", link):
            continue
        file, _, anchor = link.partition("#")
        target = page.path.parent / file if file else page.path
        if not target.exists() or (anchor and anchor not in pages.read(target).anchors()):
            broken.append(link)
    return broken


@functools.cache
def help_of(*command: str) -> str:
    words = [os.environ["ENCORE"], *command, "--help"]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def commands() -> list[str]:
    return re.findall(r"(?m)^  (\w+) ", help_of().partition("Subcommands:")[2].split("\n\n")[0])


def flags_of(*command: str) -> set[str]:
    return set(re.findall(FLAG, " ".join(re.findall(r"(?m)^  (-\S+)", help_of(*command)))))


def command_lines(page: Page) -> list[tuple[str, str]]:
    """The command, and what follows it, wherever the page shows the program being run."""
    lines = page.spans()
    for block in page.blocks:
        if block.language in ("sh", "console"):
            joined = re.sub(r"\\\n|\n +(?=[\[-])", " ", block.code).splitlines()
            lines += [line for line in joined if block.language == "sh" or line.startswith("$ ")]
    program = r"(?:^|[ /])(?:encore(?:-cuda-host)?|dev run) ([a-z]+)\b((?:(?!&&| #|\| [a-z]).)*)"
    return [found for line in lines for found in re.findall(program, line.split(" # ")[0])]


def unknown_flags(page: Page) -> list[str]:
    unknown = []
    for command, rest in command_lines(page):
        if command not in commands():
            unknown.append(command)
            continue
        unknown += [flag for flag in re.findall(FLAG, rest) if flag not in flags_of(command)]
    return unknown


def exists(name: str) -> bool:
    """The pages may leave out leading namespaces, but not name a wrong one."""
    name = name.removeprefix("encore::")
    owner, _, member = name.rpartition("::")
    return any(
        f"::{full}".endswith(f"::{name}")
        or (f"::{full}".endswith(f"::{owner}") and member in words)
        for full, words in NAMES.items()
    )


def api_names() -> list[str]:
    """Those that start a code span in the first column of the tables of api.md."""
    cells = re.findall(r"(?m)^\| (.*?) \|", pages.read(ROOT / "docs/api.md").prose)
    spans = [span for cell in cells for span in re.findall(r"`([^`]+)`", cell)]
    return [found[0] for span in spans if (found := re.match(r"[\w:]+", span))]


class Manual(unittest.TestCase):
    def test_links_and_anchors_resolve(self) -> None:
        for page in pages.manual():
            with self.subTest(page.path.name):
                self.assertEqual(broken_links(page), [])

    def test_the_readme_lists_every_page(self) -> None:
        readme, *others = pages.manual()
        listed = {ROOT / link for link in readme.links()}
        self.assertEqual([page.path.name for page in others if page.path not in listed], [])

    def test_command_lines_use_flags_that_exist(self) -> None:
        for page in pages.manual():
            with self.subTest(page.path.name):
                self.assertEqual(unknown_flags(page), [])

    def test_the_pages_about_the_program_name_flags_that_exist(self) -> None:
        known = flags_of().union(*(flags_of(command) for command in commands()))
        for name in ("program.md", "fine-tuning.md"):
            spans = [span for span in pages.read(ROOT / "docs" / name).spans() if span[0] == "-"]
            with self.subTest(name):
                self.assertEqual(set(re.findall(FLAG, " ".join(spans))) - known, set())

    def test_qualified_names_exist(self) -> None:
        for page in pages.manual():
            names = set(re.findall(QUALIFIED, " ".join(page.spans()))) - CMAKE_TARGETS
            with self.subTest(page.path.name):
                ours = [name for name in names if not name.startswith(("std::", "Eigen::"))]
                self.assertEqual([name for name in ours if not exists(name)], [])

    def test_the_api_page_has_the_headers_names_and_no_others(self) -> None:
        listed = api_names()
        self.assertEqual([name for name in listed if not exists(name)], [], "not in the headers")
        self.assertEqual(sorted(NAMES.keys() - set(listed)), [], "add these to docs/api.md")


class TheChecksThemselves(unittest.TestCase):
    def page(self, text: str) -> Page:
        return pages.parse(Path(ROOT / "docs/made-up.md"), text)

    def test_every_block_is_compiled_or_refused(self) -> None:
        for text in ("```\nint x;\n```", "```c++\nint x;\n```", "~~~cxx\n~~~", "```cpp\nint x;"):
            self.assertRaises(ValueError, self.page, text)
        text = "- A\n  ```cpp\n  f();\n  ```\n```cpp\nint main() {}\n```\n```cpp\nvoid g() {}\n```"
        files = extract.sources([self.page(text)])
        self.assertEqual(list(files), ["made_up_2", "fragments"])
        self.assertRegex(files["fragments"], r"void block_1\(\) \{\n#line 3 .*\nf\(\);")
        self.assertRegex(files["fragments"], r"made_up_page \{\n#line 9 .*\nvoid g")

    def test_faults_are_found(self) -> None:
        page = self.page(
            "[a](guide.md#tensors) [b](guide.md#tensor) ![c](none.png) `encore stdy`\n"
            "```sh\nmpirun --bind-to none encore study m --batch 2 \\\n  --bach 2\n"
            "encore dump CASE\n     [--beams N]\n```"
        )
        self.assertEqual(broken_links(page), ["guide.md#tensor", "none.png"])
        self.assertEqual(unknown_flags(page), ["stdy", "--bach", "--beams"])
        for name in ("nn::Linear", "Module::freeze", "schedule::cosine", "DType::bf16", "gelu"):
            self.assertTrue(exists(name), name)
        for name in ("io::Linear", "Module::collect", "nn::gelu", "AnyTask", "Linea"):
            self.assertFalse(exists(name), name)


if __name__ == "__main__":
    unittest.main()
