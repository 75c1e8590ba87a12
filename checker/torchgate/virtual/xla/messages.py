"""The few fields of XLA's protocol buffers that are used. protobuf keeps all others as they are."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# By message: each field's number, and its type. A list is a repeated field.
_FIELDS: dict[str, dict[str, tuple[int, Any]]] = {
    "Metadata": {"op_name": (2, "string")},
    # A map, whose entries come in no fixed order.
    "Attributes": {"entries": (1, ["bytes"])},
    "Instruction": {
        "metadata": (7, "Metadata"),
        "custom_call_target": (28, "bytes"),
        "custom_call_has_side_effect": (65, "bool"),
        "frontend_attributes": (68, "Attributes"),
    },
    "Computation": {"instructions": (2, ["Instruction"])},
    "Module": {
        "name": (1, "bytes"),
        "computations": (3, ["Computation"]),
        "host_program_shape": (4, "bytes"),
        "stack_frame_index": (17, "bytes"),
    },
    "Config": {"entry_computation_layout": (1, "bytes")},
    # The compiler's dump has a module in the same field.
    "ModuleWithConfig": {"module": (1, "Module"), "config": (2, "Config")},
}


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="hlo.proto")
    kinds = descriptor_pb2.FieldDescriptorProto
    for message, fields in _FIELDS.items():
        described = file.message_type.add(name=message)
        for name, (number, kind) in fields.items():
            label = kinds.LABEL_REPEATED if isinstance(kind, list) else kinds.LABEL_OPTIONAL
            field = described.field.add(name=name, number=number, label=label)
            if (kind := kind[0] if isinstance(kind, list) else kind) in _FIELDS:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    return dict(message_factory.GetMessages([file], descriptor_pool.DescriptorPool()))


_CLASSES = _classes()


def numbered(data: bytes) -> tuple[bytes, list[str]]:
    """A module whose instructions have numbers in place of their metadata, and their op names.

    It is then the same wherever its source lies, and whether or not its lines are followed.
    """
    module = _CLASSES["Module"].FromString(data)
    module.ClearField("stack_frame_index")
    names: list[str] = []
    for computation in module.computations:
        for instruction in computation.instructions:
            name = instruction.metadata.op_name
            instruction.ClearField("metadata")
            instruction.metadata.op_name = str(len(names))
            if instruction.frontend_attributes.entries:
                instruction.frontend_attributes.entries.sort()
            names.append(name)
    return module.SerializeToString(), names


def with_moves(data: bytes) -> bytes:
    """Placements become moves, as a TPU's compiler has them. Only those can be partitioned."""
    module = _CLASSES["Module"].FromString(data)
    for each in (each for own in module.computations for each in own.instructions):
        if each.custom_call_target == b"annotate_device_placement":
            to_host = b"host" in b"".join(each.frontend_attributes.entries)
            each.custom_call_target = b"MoveToHost" if to_host else b"MoveToDevice"
            each.custom_call_has_side_effect = False
    return bytes(module.SerializeToString())


def module_in(dump: bytes) -> bytes:
    return bytes(_CLASSES["ModuleWithConfig"].FromString(dump).module.SerializeToString())


def loadable(dump: bytes) -> bytes:
    """A dumped module in the form in which PJRT gives an executable's program."""
    module = _CLASSES["ModuleWithConfig"].FromString(dump).module
    config = {"entry_computation_layout": module.host_program_shape}
    return bytes(_CLASSES["ModuleWithConfig"](module=module, config=config).SerializeToString())
