#include "formats/message_patches.h"

#include "base/errors.h"
#include "base/limits.h"

namespace tensorgraft {

std::string field_head(std::uint64_t number, std::uint64_t size) {
  return encoded_varint((number << 3) | protobuf::delimited) + encoded_varint(size);
}

void ValueFields::add(const protobuf::Field& field) {
  if (runs.empty() || runs.back().second != field.start) runs.emplace_back(field.start, 0);
  runs.back().second = field.end;
  last = field;
  ++count;
}

void MessagePatches::grow(const NestPtr& message, std::int64_t bytes) {
  if (message) growth_.try_emplace(message->field.start, message, 0).first->second.second += bytes;
}

void MessagePatches::add(const NestPtr& message, Patch patch) {
  if (patch.new_size() != patch.size)
    grow(message, static_cast<std::int64_t>(patch.new_size() - patch.size));
  patches_.push_back(std::move(patch));
}

void MessagePatches::replace(const NestPtr& message, const ValueFields& old, Patch values) {
  // At the place of the first old field, so that a file whose values keep their size keeps its
  // layout.
  values.offset = old.runs.empty() ? message->field.payload : old.runs[0].first;
  values.size = old.runs.empty() ? 0 : old.runs[0].second - values.offset;
  add(message, std::move(values));
  for (std::size_t i = 1; i < old.runs.size(); ++i)
    add(message, {old.runs[i].first, old.runs[i].second - old.runs[i].first});
}

std::vector<Patch> MessagePatches::finish() {
  while (!growth_.empty()) {
    const auto [message, gained] = growth_.extract(growth_.begin()).mapped();
    const protobuf::Field& field = message->field;
    const std::uint64_t size = field.size() + gained;
    if (size >= limits::document_bytes)
      throw limit_exceeded("the model would pass protobuf's limit of 2 GiB");
    add(message->outer,
        {field.length_start, field.payload - field.length_start, encoded_varint(size)});
    grow(message->outer, gained);
  }
  return std::move(patches_);
}

}  // namespace tensorgraft
