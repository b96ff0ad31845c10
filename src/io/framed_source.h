#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "io/source.h"
#include "tensorgraft/error.h"

// Sources that are a part of another.

namespace tensorgraft {

/// A source whose bytes come from a range of another, its frame.
class FramedSource : public Source {
 public:
  FramedSource(std::string name, std::uint64_t size, SourceRange frame)
      : Source(std::move(name), size), frame_(std::move(frame)) {}

  const SourceRange* frame() const override { return &frame_; }
  bool is_remote() const override { return frame_.source->is_remote(); }
  bool is_compressed() const override { return frame_.source->is_compressed(); }
  void check_unchanged() const override { frame_.source->check_unchanged(); }
  std::string version() const override { return frame_.source->version(); }

 private:
  SourceRange frame_;
};

/// `size` bytes that lie somewhere in `frame`. `locate` gives their offset in the frame's source,
/// and is not called before they are read.
SourcePtr framed_source(const SourceRange& frame, std::uint64_t size,
                        std::function<std::uint64_t()> locate);

/// The bytes of `range` as a file of their own. With a `crc`, which is a CRC-32, every read adds to
/// the check of it, and a job reads the rest before it publishes anything.
SourcePtr member_source(std::string name, const SourceRange& range,
                        std::optional<std::uint32_t> crc = std::nullopt);

/// Bytes that were taken from `file` into memory. A job that reads them has read that file.
SourcePtr copied_source(const SourcePtr& file, std::string bytes);

/// Throws limit_exceeded if `bytes` of a compressed source are too many to hold in memory, for the
/// size of the file around it. An index that is not read by read_string() must ask this.
void require_room_in_memory(const Source& source, std::uint64_t bytes);

/// The error for a member whose CRC is wrong.
Error damaged_member(const std::string& name);

}  // namespace tensorgraft
