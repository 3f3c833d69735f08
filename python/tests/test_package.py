import shutil
import sys

import pytest
from conftest import SOURCE

LEASE = 'import fracgpu; print(fracgpu.__file__, fracgpu.lease("1g.10gb").memory_mib)'


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_leases_a_slice_from_a_clean_environment(boot, source):
    host = boot("A100-80GB")
    del host.env["PYTHONPATH"]
    shutil.copytree(SOURCE.parent, host.folder / "clone/python", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    host.run(sys.executable, "-m", "venv", "--without-pip", "clean")
    # Tests reach no registry, so the build backend is that of the tests' own Python.
    if source == "wheel":
        host.run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", "clone/python")
        assert len(list(host.folder.glob("dist/*.tar.gz"))) == 1
        (package,) = host.folder.glob("dist/*.whl")
    else:
        host.run("sh", "-ec", "cd clone; git init -q; git add .; git -c user.name=test -c user.email=test@localhost commit -qm all")
        package = f"git+file://{host.folder}/clone#subdirectory=python"
    install = ["install", "--no-index", "--no-build-isolation", "--ignore-installed", "--prefix", "clean"]
    host.run(sys.executable, "-m", "pip", *install, package)
    path, memory = host.run("clean/bin/python", "-I", "-c", LEASE).split()
    assert "/clean/" in path and memory == "9728"
