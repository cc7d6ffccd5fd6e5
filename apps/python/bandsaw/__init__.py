"""Software-defined radio on CPUs and GPUs: a thin layer over libbandsaw."""

from ._library import VERSION
from .chain import Chain, Channelizer, channelize, forget_plans
from .graph import Error, Graph, Refused, Stream, block_types, run
from .samples import SampleType
from .subscription import Subscription, subscribe

__version__ = VERSION
__all__ = [
    "Chain",
    "Channelizer",
    "Error",
    "Graph",
    "Refused",
    "SampleType",
    "Stream",
    "Subscription",
    "block_types",
    "channelize",
    "forget_plans",
    "run",
    "subscribe",
]
