"""qbmlab: a workbench for quantum Boltzmann distributions.

The names in `__init__.pyi` load on first use, so importing the package costs next to nothing.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
