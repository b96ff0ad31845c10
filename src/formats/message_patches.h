#pragma once

#include <map>
#include <memory>
#include <vector>

#include "codec/protobuf_stream.h"
#include "formats/rewriter.h"

// Patches for a protobuf file, in which a field that changes its size changes the length of every
// message around it.

namespace tensorgraft {

/// A message of a file, and those that hold it. Null stands for the file itself.
struct Nest {
  protobuf::Field field;
  std::shared_ptr<const Nest> outer;
};
using NestPtr = std::shared_ptr<const Nest>;

inline NestPtr nest_of(const protobuf::Field& field, NestPtr outer) {
  return std::make_shared<const Nest>(Nest{field, std::move(outer)});
}

/// The tag and the length of a string or a message.
std::string field_head(std::uint64_t number, std::uint64_t size);
/// A whole field of that kind.
inline std::string field_of(std::uint64_t number, std::string_view payload) {
  return field_head(number, payload.size()).append(payload);
}

/// The fields of a message that hold the values of a tensor. Neighbours are joined, since a list
/// that is not packed has a field for each value.
struct ValueFields {
  void add(const protobuf::Field& field);

  /// The start and the end of each run of fields.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> runs;
  std::size_t count = 0;
  protobuf::Field last{};
};

class MessagePatches {
 public:
  /// `patch` lies in the payload of `message`.
  void add(const NestPtr& message, Patch patch);
  /// Takes the `old` fields out of a message, and puts `values` in the place of the first.
  void replace(const NestPtr& message, const ValueFields& old, Patch values);

  /// With the new lengths. Throws limit_exceeded if a message outgrows what protobuf can read.
  std::vector<Patch> finish();

 private:
  void grow(const NestPtr& message, std::int64_t bytes);

  std::vector<Patch> patches_;
  /// By the start of a message, the innermost first: how many bytes it has gained.
  std::map<std::uint64_t, std::pair<NestPtr, std::int64_t>, std::greater<>> growth_;
};

}  // namespace tensorgraft
