"""Builds the bundles that TensorFlow reads but cannot be made to write: snappy and big-endian."""

import struct
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf import tensor_bundle_pb2


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def masked_crc(data):
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def varint(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def snappy(data):
    """Four bytes at a time: a copy where they occurred before, else a literal."""
    packed = varint(len(data))
    for at in range(0, len(data), 4):
        piece = data[at : at + 4]
        earlier = data.rfind(piece, 0, at)
        tag = (len(piece) - 1) << 2
        packed += bytes([tag]) + piece if earlier < 0 else struct.pack("<BH", tag | 2, at - earlier)
    return packed


def table(items, compressed=False):
    """An sstable with a block for each key."""
    out = bytearray()

    def add_block(entries):
        block = b"".join(b"\0" + varint(len(k)) + varint(len(v)) + k + v for k, v in entries)
        block += struct.pack("<II", 0, 1)
        block = snappy(block) + b"\1" if compressed else block + b"\0"
        handle = varint(len(out)) + varint(len(block) - 1)
        out.extend(block + struct.pack("<I", masked_crc(block)))
        return handle

    index = [(key, add_block([(key, value)])) for key, value in sorted(items.items())]
    footer = add_block([]) + add_block(index)
    return bytes(out) + footer.ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")


def _stored(array, order):
    """The bytes of a tensor, and those that its checksum covers."""
    if not array.dtype.hasobject:
        raw = (array.byteswap() if order == ">" else array).tobytes()
        return raw, raw
    lengths = [len(item) for item in array.flat]
    fixed = struct.pack(f"{order}{len(lengths)}I", *lengths)
    rest = struct.pack(f"{order}I", masked_crc(fixed)) + b"".join(array.flat)
    return b"".join(map(varint, lengths)) + rest, fixed + rest


def write_bundle(prefix, arrays, *, order="<", compressed=False, min_consumer=0, **entry_fields):
    """`entry_fields` replace those of every entry."""
    header = tensor_bundle_pb2.BundleHeaderProto(
        num_shards=1,
        endianness=int(order == ">"),
        version={"producer": 1, "min_consumer": min_consumer},
    )
    items = {b"": header.SerializeToString()}
    data = b""
    for name, array in arrays.items():
        raw, checked = _stored(array, order)
        fields = {
            "dtype": tf.as_dtype(array.dtype).as_datatype_enum,
            "shape": tf.TensorShape(array.shape).as_proto(),
            "offset": len(data),
            "size": len(raw),
            "crc32c": masked_crc(checked),
        }
        entry = tensor_bundle_pb2.BundleEntryProto(**fields | entry_fields)
        items[name.encode()] = entry.SerializeToString()
        data += raw
    Path(f"{prefix}.index").write_bytes(table(items, compressed))
    Path(f"{prefix}.data-00000-of-00001").write_bytes(data)
