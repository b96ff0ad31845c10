#include "io/source.h"

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/units.h"
#include "io/framed_source.h"

namespace tensorgraft {
namespace {

class MemorySource final : public Source {
 public:
  MemorySource(std::string name, std::string bytes)
      : Source(std::move(name), bytes.size()), bytes_(std::move(bytes)) {}

 private:
  void read_inside(std::uint64_t offset, MutableBytes out) const override {
    std::memcpy(out.data(), &bytes_[offset], out.size());
  }

  std::string bytes_;
};

}  // namespace

void Source::require(std::uint64_t offset, std::uint64_t size) const {
  if (fits(offset, size, size_)) return;
  throw data_loss(
      "the file is truncated: it has {}, but {} should start at byte {}. Copy or "
      "download it again",
      counted(size_, "byte"), counted(size, "byte"), with_commas(offset))
      .in_file(name_);
}

void Source::read(std::uint64_t offset, MutableBytes out) const {
  require(offset, out.size());
  if (!out.empty()) read_inside(offset, out);
}

std::string Source::read_string(std::uint64_t offset, std::uint64_t size) const {
  require(offset, size);
  require_room_in_memory(*this, size);
  if (size > limits::document_bytes) {
    throw limit_exceeded("{} would have to be read into memory at once", human_bytes(size))
        .in_file(name_);
  }
  std::string bytes(size, '\0');
  read(offset, mutable_bytes_of(bytes));
  return bytes;
}

const Source& Source::outermost() const {
  const Source* source = this;
  while (source->frame() != nullptr) source = source->frame()->source.get();
  return *source;
}

SourceRange in_outermost(SourceRange range) {
  while (const SourceRange* frame = range.source->frame()) {
    range = range.source->fills_frame()
                ? SourceRange{frame->source, frame->offset + range.offset, range.size}
                : *frame;
  }
  return range;
}

bool has_unchecked_bytes(const Source& source) {
  return !source.unchecked().empty() ||
         (source.frame() != nullptr && has_unchecked_bytes(*source.frame()->source));
}

SourcePtr memory_source(std::string name, std::string bytes) {
  return std::make_shared<MemorySource>(std::move(name), std::move(bytes));
}

SourceRange memory_range(std::string name, std::string bytes) {
  const std::uint64_t size = bytes.size();
  return {memory_source(std::move(name), std::move(bytes)), 0, size};
}

}  // namespace tensorgraft
