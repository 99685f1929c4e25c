"""Install the checkout as it stands, uncommitted changes included, as a user would."""

import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]


def install(folder, kind="wheel"):
    """Into an environment that borrows this one's libraries, but not its link to the source. Returns its bin."""
    source = folder / "source"
    for name in ("tokenmill", "flows", "tasks"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    venv.create(folder / "venv")
    programs, pip = folder / "venv" / "bin", [sys.executable, "-m", "pip", "--quiet"]
    if kind == "git":
        commit = "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm test"
        subprocess.run(commit, shell=True, cwd=source, check=True)
        package = f"git+{source.as_uri()}"
    else:
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, source], check=True)
        (package,) = folder.glob("*.whl")
    subprocess.run([*pip, "--python", programs / "python", "install", "--no-deps", package], check=True)
    shutil.rmtree(source)
    (site_packages(programs) / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return programs


def site_packages(programs):
    return next(programs.parent.glob("lib/*/site-packages"))
