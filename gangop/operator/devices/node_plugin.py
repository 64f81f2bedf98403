"""A DRA plugin for the virtual device. There is nothing to prepare, but the kubelet must ask."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from gangop.api.names import VIRTUAL_DRIVER

REGISTRATION = "pluginregistration.Registration"
DRA_PLUGIN = "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"
# The fields that are used, by number. On the wire a map is a list of keys with their values.
_MESSAGES = {
    "Empty": {},
    "Info": {"type": 1, "name": 2, "endpoint": 3, "versions[]": 4},
    "Claim": {"uid": 2},
    "Request": {"claims[]:Claim": 1},
    "Answer": {"uid": 1, "result:Empty": 2},
    "Response": {"claims[]:Answer": 1},
}


def _message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="dra.proto")
    field = descriptor_pb2.FieldDescriptorProto
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for text, number in fields.items():
            label, _, kind = text.partition(":")
            added = message.field.add(name=label.removesuffix("[]"), number=number)
            added.label = field.LABEL_REPEATED if label.endswith("[]") else field.LABEL_OPTIONAL
            added.type = field.TYPE_MESSAGE if kind else field.TYPE_STRING
            if kind:
                added.type_name = kind
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {n: message_factory.GetMessageClass(pool.FindMessageTypeByName(n)) for n in _MESSAGES}


@contextlib.contextmanager
def serving(registry: Path) -> Iterator[None]:
    """The kubelet watches the folder, and one socket serves both of its services."""
    classes, socket = _message_classes(), registry.absolute() / f"{VIRTUAL_DRIVER}.sock"

    def method(answer: Callable[[bytes], Any]) -> Any:
        return grpc.unary_unary_rpc_method_handler(lambda raw, _: answer(raw).SerializeToString())

    def acknowledge(raw: bytes) -> Any:
        claims = classes["Request"].FromString(raw).claims
        return classes["Response"](claims=[{"uid": each.uid, "result": {}} for each in claims])

    info = classes["Info"](
        type="DRAPlugin", name=VIRTUAL_DRIVER, endpoint=str(socket), versions=["v1.DRAPlugin"]
    )
    prepare = method(acknowledge)
    services = {
        REGISTRATION: {
            "GetInfo": method(lambda _: info),
            "NotifyRegistrationStatus": method(lambda _: classes["Empty"]()),
        },
        DRA_PLUGIN: {"NodePrepareResources": prepare, "NodeUnprepareResources": prepare},
    }
    handlers = [grpc.method_handlers_generic_handler(*each) for each in services.items()]
    server = grpc.server(ThreadPoolExecutor(max_workers=4), handlers=handlers)
    socket.unlink(missing_ok=True)
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    try:
        yield
    finally:
        server.stop(grace=1).wait()
        socket.unlink(missing_ok=True)
