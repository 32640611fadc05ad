import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.cluster import free_ports

ROOT = Path(__file__).parents[2]


def test_a_built_wheel_runs_outside_the_checkout(tmp_path):
    source, environment = tmp_path / "source", tmp_path / "environment"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, source], check=True)
    shutil.rmtree(source)
    venv.create(environment, symlinks=True)
    install = ["--python", environment / "bin/python", "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl")]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    # Borrows the dependencies. A plain path does not run the .pth files in it, so the checkout stays out of reach.
    next(environment.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def crushstore(*arguments, **options):
        env = {"PATH": os.defpath, "CRUSHSTORE_DIR": str(tmp_path / "cluster")}
        command = [environment / "bin/crushstore", *arguments]
        return subprocess.check_output(command, env=env, cwd=tmp_path, text=True, **options)

    crushstore("up", "--detach", "--port", str(free_ports()))
    try:
        crushstore("mkdir", "bucket")
        crushstore("put", "-", "bucket/k", input="from a wheel")
        assert crushstore("cat", "bucket/k") == "from a wheel"
        assert crushstore("--version").strip() in next(tmp_path.glob("*.whl")).name
    finally:
        crushstore("down")
