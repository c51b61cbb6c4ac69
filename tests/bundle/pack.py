#!/usr/bin/env python3
"""Packs a build into BUILD/bundle, which then needs nothing from the checkout."""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import real_input
import rebuild
import rounded_weights

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "encore/packed"
MIB = 1 << 20
MOST_BYTES = 60 * MIB
# Left free, so that the working tree may grow while the bundle is in use.
SPARE_BYTES = MIB // 2
PROGRAMS = ["encore", "encore-tests", "encore-tests-cuda", "encore-kernel-times"]
TEST_DATA = ["reference", "bench", "bundle", "cli", "nn/torch_files"]
# These must be the machine's own: the C library always, and the C++ one for what its g++ compiles.
NOT_PACKED = re.compile(r"lib(c|m|dl|rt|pthread|resolv|stdc\+\+|gcc_s)\.so")
MODEL = "google-t5/t5-small"
# Bits for each weight, finest first.
PRECISIONS = [5.0, 4.5, 4.0, 3.75, 3.5, 3.25, 3.0]
COMMON_TOKENS = 2000


def run(*command: object, folder: Path | None = None) -> str:
    words = list(map(str, command))
    return subprocess.run(words, cwd=folder, check=True, text=True, stdout=subprocess.PIPE).stdout


def last_command(build: Path, target: str, start: str) -> list[str]:
    """Of the commands that link `target`, the one that holds `start`."""
    line = run("ninja", "-t", "commands", "-s", target, folder=build)
    return next(shlex.split(part) for part in line.split(" && ") if start in part)


def link(build: Path, tree: Path) -> None:
    """Links the build's own objects again, as shared libraries that the programs all use."""
    objects = {x for x in last_command(build, "libencore.a", " qc ") if x.endswith(".o")}
    commands = {name: last_command(build, name, " -o ") for name in PROGRAMS}
    compiler = commands["encore"][0]
    cuda = {x for x in objects.union(*commands.values()) if re.search(r"/encore_cuda\w*\.dir/", x)}
    static_runtime = next(x for x in commands["encore"] if x.endswith("libcudart_static.a"))
    runtime = min(Path(static_runtime).parent.glob("libcudart.so.*"))
    shutil.copy(runtime, tree / "lib")

    def link_library(name: str, inputs: Iterable[str]) -> Path:
        flags = ["-shared", "-s", f"-Wl,-soname,{name},-z,now", "-o", tree / "lib" / name]
        run(compiler, *flags, *inputs, folder=build)
        return tree / "lib" / name

    libraries = [link_library("libencore.so", sorted(objects - cuda))]
    for path in sorted(cuda):
        # As the Makefile names it, from the source's path.
        source = os.path.normpath("cuda/" + path.partition(".dir/")[2].replace("__/", "../"))
        name = source.removesuffix(".o").replace("/", "-") + ".so"
        libraries.append(link_library(name, [path, str(runtime)]))
    run(
        "make", "--silent", "NVCC=false", f"CXX={compiler}", folder=tree
    )  # only the list is missing

    for name, command in commands.items():
        words = [x for x in command if x not in (*cuda, "libencore.a", static_runtime)]
        words = [x for x in words if not x.startswith("-Wl,-rpath")]
        words[words.index("-o") + 1] = str(tree / "bin" / name)
        # An RPATH, unlike a RUNPATH, also serves the libraries' own needs.
        flags = [
            "-s",
            "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../lib",
            f"-Wl,-rpath-link,{tree}/lib",
        ]
        used = ["-Wl,--as-needed", *libraries, tree / "lib" / runtime.name, "-Wl,--no-as-needed"]
        # A part that only another part needs is left to the list, so that its source may go.
        flags += ["-Wl,--allow-shlib-undefined", f"{tree}/lib/libencore_cuda.so"]
        run(*words, "-Wl,--no-as-needed", *flags, *used, folder=build)


def system_libraries(tree: Path) -> list[Path]:
    lines = run("ldd", *(tree / "bin").iterdir()).splitlines()
    if missing := [line.strip() for line in lines if "not found" in line]:
        sys.exit(f"error: {missing[0]}")
    paths = {Path(found[1]) for line in lines if (found := re.search(r"=> (/\S+)", line))}
    return sorted(x for x in paths if tree not in x.parents and not NOT_PACKED.match(x.name))


def archive(tree: Path, file: Path) -> None:
    """Every file gets the same time, so make finds nothing to do."""
    xz = "--use-compress-program=xz --x86 --lzma2=preset=4,dict=16MiB"
    flags = ["--mtime=2000-01-01", "--sort=name", "--owner=0", "--group=0", "--exclude=__pycache__"]
    run("tar", "-C", tree, xz, *flags, "-cf", file, *sorted(x.name for x in tree.iterdir()))


def cached(key: object, fill: Callable[[Path], None]) -> Path:
    """The archive of a folder that `fill` fills. It is made once for each key."""
    file = CACHE / hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    if not file.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            fill(Path(folder))
            archive(Path(folder), file.with_suffix(".partial"))
        file.with_suffix(".partial").rename(file)
    return file


def pack_system_libraries(libraries: list[Path]) -> Path:
    def fill(tree: Path) -> None:
        (tree / "lib").mkdir()
        # A library's own RUNPATH, such as Open MPI's, would switch off the program's RPATH.
        run("patchelf", "--remove-rpath", *(shutil.copy(x, tree / "lib") for x in libraries))

    return cached([(x, x.stat().st_mtime, x.stat().st_size) for x in libraries], fill)


def pack_model(program: Path, room: int) -> tuple[Path, float] | None:
    """The published model, rounded as finely as fits."""
    from huggingface_hub import snapshot_download

    files = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]

    def fill(tree: Path, bits: float) -> None:
        sys.path.append(str(CHECKOUT / "tests/reference"))
        from compare import read_safetensors

        source = Path(snapshot_download(MODEL, allow_patterns=[*files, "model.safetensors"]))
        flags = ["--max-new-tokens=48", "--batch=5", "--device=cpu"]
        written = run(program, "generate", source, *real_input.PROMPTS, *flags)
        text = " ".join(["", "continue:", *real_input.PROMPTS, *written.split()]).replace(" ", "▁")
        pieces = json.loads((source / "tokenizer.json").read_text())["model"]["vocab"]
        tokens = [i for i, (piece, _) in enumerate(pieces) if i < COMMON_TOKENS or piece in text]
        folder = tree / "models/t5-small"
        folder.mkdir(parents=True)
        for name in files:
            shutil.copy(source / name, folder)
        weights = read_safetensors(source / "model.safetensors")
        (folder / rounded_weights.ROUNDED).write_bytes(
            rounded_weights.shrink(weights, tokens, bits)
        )

    recipe = (MODEL, COMMON_TOKENS, real_input.PROMPTS, Path(rounded_weights.__file__).read_bytes())
    matrix_weights = 44_000_000
    for bits in (x for x in PRECISIONS if x * matrix_weights / 8 < room):
        file = cached((recipe, bits), functools.partial(fill, bits=bits))
        if file.stat().st_size <= room:
            return file, bits
    return None


def fill_tree(build: Path, tree: Path) -> None:
    for folder in ("bin", "lib", "clips"):
        (tree / folder).mkdir()
    for name in TEST_DATA:
        shutil.copytree(CHECKOUT / "tests" / name, tree / "tests" / name)
    for path, content in rebuild.read_files(CHECKOUT, rebuild.EDITABLE + rebuild.FIXED).items():
        (tree / "src/encore" / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / "src/encore" / path).write_bytes(content)
    shutil.move(tree / "tests/bundle/Makefile", tree)
    clips = json.loads((CHECKOUT / "tests/reference/transcripts.json").read_text())["folder"]
    for name in real_input.TRANSCRIPTS:
        shutil.copy(Path(clips, name), tree / "clips")
    link(build, tree)
    if (tracer := build / "libencore_kernel_trace.so").exists():
        run("strip", "-o", tree / "lib" / tracer.name, tracer)


def working_tree_bytes() -> int:
    names = run("git", "ls-files", "-z", "-co", "--exclude-standard", folder=CHECKOUT).split("\0")
    return sum(path.stat().st_size for name in names if (path := CHECKOUT / name).is_file())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="made by Ninja, with encore_bundle_parts built")
    parser.add_argument("--no-model", action="store_true", help=f"leave out the rounded {MODEL}")
    args = parser.parse_args()
    build = args.build.resolve()
    if not (build / "encore-tests-cuda").exists() or not (build / "build.ninja").exists():
        sys.exit("error: a bundle needs a build by Ninja with the CUDA back end and the tests")
    bundle = build / "bundle"
    shutil.rmtree(bundle, ignore_errors=True)
    bundle.mkdir()
    shutil.copy(Path(__file__).with_name("run.py"), bundle / "run")
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder).resolve()
        fill_tree(build, tree)
        shutil.copy(pack_system_libraries(system_libraries(tree)), bundle / "system.tar.xz")
        archive(tree, bundle / "encore.tar.xz")

    def used() -> int:
        return working_tree_bytes() + sum(path.stat().st_size for path in bundle.iterdir())

    if not args.no_model:
        try:
            model = pack_model(build / "encore", MOST_BYTES - SPARE_BYTES - used())
        except OSError as error:
            sys.exit(f"error: cannot get {MODEL} ({error}); --no-model leaves it out")
        if model:
            shutil.copy(model[0], bundle / "model.tar.xz")
        print(f"{MODEL}: {f'{model[1]} bits a weight' if model else 'left out, for lack of room'}")
    for path in sorted(bundle.glob("*.tar*")):
        print(f"{path.name}: {path.stat().st_size / MIB:.1f} MiB")
    print(f"{bundle} is ready; with the working tree it takes {used() / MIB:.1f} MiB")
    if used() >= MOST_BYTES:
        sys.exit(f"error: it must stay under {MOST_BYTES // MIB} MiB")


if __name__ == "__main__":
    main()
