#pragma once

#include <cstdint>

namespace tensorgraft::pickle {

/// Named as in Python's pickletools.
// clang-format off
enum class Opcode : std::uint8_t {
  MARK = '(', STOP = '.', POP = '0', POP_MARK = '1', DUP = '2', PROTO = 0x80, FRAME = 0x95,
  NONE = 'N', NEWTRUE = 0x88, NEWFALSE = 0x89, FLOAT = 'F', BINFLOAT = 'G',
  INT = 'I', BININT = 'J', BININT1 = 'K', BININT2 = 'M', LONG = 'L', LONG1 = 0x8a, LONG4 = 0x8b,
  STRING = 'S', BINSTRING = 'T', SHORT_BINSTRING = 'U',
  UNICODE = 'V', BINUNICODE = 'X', SHORT_BINUNICODE = 0x8c, BINUNICODE8 = 0x8d,
  BINBYTES = 'B', SHORT_BINBYTES = 'C', BINBYTES8 = 0x8e, BYTEARRAY8 = 0x96,
  NEXT_BUFFER = 0x97, READONLY_BUFFER = 0x98,
  EMPTY_TUPLE = ')', TUPLE = 't', TUPLE1 = 0x85, TUPLE2 = 0x86, TUPLE3 = 0x87,
  EMPTY_LIST = ']', LIST = 'l', APPEND = 'a', APPENDS = 'e',
  EMPTY_DICT = '}', DICT = 'd', SETITEM = 's', SETITEMS = 'u',
  EMPTY_SET = 0x8f, ADDITEMS = 0x90, FROZENSET = 0x91,
  GET = 'g', BINGET = 'h', LONG_BINGET = 'j', PUT = 'p', BINPUT = 'q', LONG_BINPUT = 'r',
  MEMOIZE = 0x94,
  GLOBAL = 'c', STACK_GLOBAL = 0x93, EXT1 = 0x82, EXT2 = 0x83, EXT4 = 0x84,
  REDUCE = 'R', NEWOBJ = 0x81, NEWOBJ_EX = 0x92, INST = 'i', OBJ = 'o', BUILD = 'b',
  PERSID = 'P', BINPERSID = 'Q',
};
// clang-format on

}  // namespace tensorgraft::pickle
