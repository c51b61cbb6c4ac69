#!/usr/bin/env python3
"""Unpacks the bundle that it lies in, once, and hands over to its commands.py."""

import hashlib
import os
import shutil
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def unpack(archives: list[Path], folder: Path) -> None:
    """It lasts from one command to the next, so that they all use a rebuilt kernel."""
    if (folder / "unpacked").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "lib").mkdir(parents=True)

    def extract(archive: Path) -> None:
        with tarfile.open(archive, "r|*") as file:
            file.extraction_filter = getattr(tarfile, "data_filter", None)
            file.extractall(folder)

    with ThreadPoolExecutor() as pool:
        list(pool.map(extract, archives))
    (folder / "unpacked").touch()


def main() -> None:
    started = time.time()
    here = Path(__file__).resolve().parent
    archives = sorted(here.glob("*.tar*"))
    if not archives:
        sys.exit(f"error: {here} holds no bundle: make one with ./dev bundle")
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in archives)).hexdigest()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "encore" / f"bundle-{digest[:12]}"
    unpack(archives, folder)
    environment = {"OUT": str(here / "results"), **os.environ, "ENCORE_STARTED": str(started)}
    environment["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(folder / "tests/bench"), os.environ.get("PYTHONPATH")])
    )
    script = folder / "tests/bundle/commands.py"
    os.execve(sys.executable, [sys.executable, "-B", "-u", str(script), *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
