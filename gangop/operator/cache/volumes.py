"""The stores of the objects that say where a pod's volumes can be."""

from collections.abc import Callable
from typing import Any

from gangop.kube.store import Store


class VolumeStores:
    def __init__(self, watch: Callable[..., Store[Any]]) -> None:
        pass
