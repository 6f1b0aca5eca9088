"""What pyproject.toml cannot say: the compiled gate, and a .pth file beside the package."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import setup
from setuptools.command.build_py import build_py

START_FILE = "zz_blasshim.pth"


class BuildWithStartFile(build_py):
    def run(self):
        super().run()
        install = self.get_finalized_command("install")
        root = Path(install.install_lib if self.editable_mode else self.build_lib)
        self.copy_file(START_FILE, str(root / START_FILE))


setup(ext_modules=cythonize("blasshim/_gate.pyx"), cmdclass={"build_py": BuildWithStartFile})
