"""The published families of networks, each in a file that says how its config becomes layers."""

import importlib
import pkgutil
import re

from nnet._support.errors import Error, printable
from nnet.models.families.base import FAMILIES, Config, Family

# A new file here registers its family.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def family_of(config: Config) -> Family:
    """The family that has exactly this architecture. Tensors' shapes could not tell."""
    own = [family for family in FAMILIES if family.library == config.library]
    for family in own:
        if re.fullmatch(family.pattern, config.architecture):
            return family
    raise Error(
        f"nnet does not implement {config.library}'s '{printable(config.architecture)}'; it "
        f"has the plain variants of {', '.join(family.title for family in own)}"
    )
