#include "io/framed_source.h"

#include <atomic>

#include "base/errors.h"
#include "base/limits.h"
#include "base/units.h"
#include "io/piecewise_crc.h"

namespace tensorgraft {
namespace {

class DeferredSource final : public FramedSource {
 public:
  DeferredSource(const SourceRange& frame, std::uint64_t size,
                 std::function<std::uint64_t()> locate)
      : FramedSource(frame.source->name(), size, frame), locate_(std::move(locate)) {}

 private:
  void read_inside(std::uint64_t offset, MutableBytes out) const override {
    if (start_ == 0) start_ = locate_();
    frame()->source->read(start_ + offset, out);
  }

  std::function<std::uint64_t()> locate_;
  /// 0 until it is known.
  mutable std::atomic<std::uint64_t> start_ = 0;
};

class CopiedSource final : public FramedSource {
 public:
  CopiedSource(const SourcePtr& file, std::string bytes)
      : FramedSource(file->name(), bytes.size(), {file, 0, 0}), bytes_(std::move(bytes)) {}

  bool is_remote() const override { return false; }
  bool is_compressed() const override { return false; }

 private:
  void read_inside(std::uint64_t offset, MutableBytes out) const override {
    std::memcpy(out.data(), &bytes_[offset], out.size());
  }

  std::string bytes_;
};

class MemberSource final : public FramedSource {
 public:
  MemberSource(std::string name, const SourceRange& range, std::optional<std::uint32_t> crc)
      : FramedSource(std::move(name), range.size, range),
        crc_(crc),
        sum_(CrcKind::crc32, range.size, runs_) {}

  bool fills_frame() const override { return true; }

  std::shared_ptr<const std::byte> map() const override {
    std::shared_ptr<const std::byte> whole = frame()->source->map();
    const std::byte* start = whole ? whole.get() + frame()->offset : nullptr;
    return {std::move(whole), start};
  }

  std::vector<Span> unchecked() const override {
    std::vector<Span> spans;
    if (!crc_) return spans;
    for (const auto& [start, end] : sum_.gaps()) spans.emplace_back(start, end - start);
    check();
    return spans;
  }

 private:
  void read_inside(std::uint64_t offset, MutableBytes out) const override {
    frame()->source->read(frame()->offset + offset, out);
    if (!crc_) return;
    sum_.add(offset, out);
    check();
  }

  void check() const {
    if (const std::optional<std::uint32_t> sum = sum_.value(); !sum || sum == crc_) return;
    // A file that has been saved again is not damaged.
    check_unchanged();
    throw damaged_member(name());
  }

  std::optional<std::uint32_t> crc_;
  mutable std::atomic<std::int64_t> runs_ = 0;
  mutable PiecewiseCrc sum_;
};

}  // namespace

SourcePtr framed_source(const SourceRange& frame, std::uint64_t size,
                        std::function<std::uint64_t()> locate) {
  return std::make_shared<DeferredSource>(frame, size, std::move(locate));
}

SourcePtr member_source(std::string name, const SourceRange& range,
                        std::optional<std::uint32_t> crc) {
  range.source->require(range.offset, range.size);
  return std::make_shared<MemberSource>(std::move(name), range, crc);
}

SourcePtr copied_source(const SourcePtr& file, std::string bytes) {
  return std::make_shared<CopiedSource>(file, std::move(bytes));
}

void require_room_in_memory(const Source& source, std::uint64_t bytes) {
  if (!source.is_compressed() || bytes <= limits::inflation(source.outermost().size())) return;
  throw limit_exceeded("{} would have to be inflated into memory. Unpack the archive first",
                       human_bytes(bytes))
      .in_file(source.name());
}

Error damaged_member(const std::string& name) {
  return data_loss(
             "checksum mismatch: this member of the archive is damaged. Copy or download it again")
      .in_file(name);
}

}  // namespace tensorgraft
