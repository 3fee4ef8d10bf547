"""The `qbmlab` command: copy the notebooks and their data to a folder, and open JupyterLab on them."""

import argparse
import shutil
import sys
from pathlib import Path

from qbmlab import __version__

_PARTS = ("notebooks", "data")


def copy_workbench(folder: Path) -> tuple[int, list[Path]]:
    """Copy what `folder` lacks. Returns how many files were copied, and those kept although they differ."""
    package = Path(__file__).parent
    source = package / "workbench" if (package / "workbench").is_dir() else package.parent  # a wheel, or a checkout
    copied, kept = 0, []
    for original in sorted(path for part in _PARTS for path in (source / part).iterdir() if path.is_file()):
        target = folder / original.relative_to(source)
        if not (target.exists() or target.is_symlink()):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, target)  # not its mode: the install may be read-only
            copied += 1
        elif not target.is_file() or target.read_bytes() != original.read_bytes():
            kept.append(target)
    return copied, kept


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("qbmlab", description=__doc__, epilog="Options after -- go to JupyterLab.")
    parser.add_argument("folder", nargs="?", default="qbmlab-notebooks", type=Path, help="default: %(default)s")
    parser.add_argument("--copy-only", action="store_true", help="do not start JupyterLab")
    parser.add_argument("--version", action="version", version=__version__)
    words = sys.argv[1:] if arguments is None else arguments
    split = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:split])
    folder = options.folder.resolve()
    try:
        copied, kept = copy_workbench(folder)
    except OSError as error:
        parser.exit(1, f"qbmlab: cannot copy the notebooks to {folder}: {error}\n")
    print(f"Copied {copied} files to {folder}.")
    for path in kept:
        print(f"Kept your {path.relative_to(folder)}; delete it to get this release's.")
    if not options.copy_only:
        from jupyterlab.labapp import main as launch

        first = "--LabApp.default_url=/lab/tree/notebooks/01_gibbs_states.ipynb"
        launch([f"--ServerApp.root_dir={folder}", first, *words[split + 1 :]])


if __name__ == "__main__":
    main()
