"""What pyproject.toml cannot say: the compiled gate, and a .pth file beside the package."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_py import build_py

START_FILE = "zz_blasshim.pth"


class BuildWithStartFile(build_py):
    def run(self):
        super().run()
        install = self.get_finalized_command("install")
        root = Path(install.install_lib if self.editable_mode else self.build_lib)
        self.copy_file(START_FILE, str(root / START_FILE))


# Cython would add the gate's frames to the traceback of every error that NumPy raises. It has no
# option against that, so the call that adds one is renamed to a harmless one of the same type.
NO_FRAMES = ("PyTraceBack_Here", "PyFrame_GetLineNumber")
GATE = Extension("blasshim._gate", ["blasshim/_gate.pyx"], define_macros=[NO_FRAMES])

setup(ext_modules=cythonize(GATE), cmdclass={"build_py": BuildWithStartFile})
