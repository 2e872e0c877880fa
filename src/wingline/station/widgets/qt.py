"""Qt's constants, without the types that PyQt5's stubs get wrong."""

from typing import Any

from PyQt5 import QtCore

Qt: Any = QtCore.Qt
