"""Shrink a neural network, and prove that the small one meets its safety properties."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

# Each name is imported on first use, so that a command pays only for the libraries that it needs.
_EXPORTS = {
    "BranchAndBound": "verifier.methods",
    "Enumeration": "verifier.methods",
    "InputError": "model.errors",
    "Network": "model.network",
    "Point": "model.verification",
    "Query": "model.query",
    "Recipe": "training.recipe",
    "Verdict": "model.verification",
    "Verification": "model.verification",
    "abstract": "api.abstract",
    "always_decides": "model.properties",
    "batch": "api.batch",
    "bounds": "api.bounds",
    "box": "model.properties",
    "check": "api.check",
    "compare": "api.compare",
    "demo": "api.demo",
    "distill": "api.distill",
    "estimate": "api.estimate",
    "export": "api.export",
    "inspect": "api.inspect",
    "load_network": "formats.networks",
    "never_decides": "model.properties",
    "output_set": "api.output_set",
    "outputs_within": "model.properties",
    "radius": "api.radius",
    "reach": "api.reach",
    "read_query": "formats.vnnlib.reader",
    "refine": "api.abstract",
    "repair": "api.shrink",
    "requirements": "formats.requirements.document",
    "robust_around": "model.properties",
    "save_network": "formats.networks",
    "save_query": "formats.vnnlib.writer",
    "shrink": "api.shrink",
    "study": "api.study",
    "supports": "api.supports",
    "template": "api.template",
    "translate": "api.template",
    "verify": "api.verify",
}

if TYPE_CHECKING:
    from preshrunk.api.abstract import abstract as abstract
    from preshrunk.api.abstract import refine as refine
    from preshrunk.api.batch import batch as batch
    from preshrunk.api.bounds import bounds as bounds
    from preshrunk.api.check import check as check
    from preshrunk.api.compare import compare as compare
    from preshrunk.api.demo import demo as demo
    from preshrunk.api.distill import distill as distill
    from preshrunk.api.estimate import estimate as estimate
    from preshrunk.api.export import export as export
    from preshrunk.api.inspect import inspect as inspect
    from preshrunk.api.output_set import output_set as output_set
    from preshrunk.api.radius import radius as radius
    from preshrunk.api.reach import reach as reach
    from preshrunk.api.shrink import repair as repair
    from preshrunk.api.shrink import shrink as shrink
    from preshrunk.api.study import study as study
    from preshrunk.api.supports import supports as supports
    from preshrunk.api.template import template as template
    from preshrunk.api.template import translate as translate
    from preshrunk.api.verify import verify as verify
    from preshrunk.formats.networks import load_network as load_network
    from preshrunk.formats.networks import save_network as save_network
    from preshrunk.formats.requirements.document import requirements as requirements
    from preshrunk.formats.vnnlib.reader import read_query as read_query
    from preshrunk.formats.vnnlib.writer import save_query as save_query
    from preshrunk.model.errors import InputError as InputError
    from preshrunk.model.network import Network as Network
    from preshrunk.model.properties import always_decides as always_decides
    from preshrunk.model.properties import box as box
    from preshrunk.model.properties import never_decides as never_decides
    from preshrunk.model.properties import outputs_within as outputs_within
    from preshrunk.model.properties import robust_around as robust_around
    from preshrunk.model.query import Query as Query
    from preshrunk.model.verification import Point as Point
    from preshrunk.model.verification import Verdict as Verdict
    from preshrunk.model.verification import Verification as Verification
    from preshrunk.training.recipe import Recipe as Recipe
    from preshrunk.verifier.methods import BranchAndBound as BranchAndBound
    from preshrunk.verifier.methods import Enumeration as Enumeration
else:
    __all__ = sorted(_EXPORTS)

    def __getattr__(name: str) -> object:
        if name not in _EXPORTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
