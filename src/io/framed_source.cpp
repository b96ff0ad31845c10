#include "io/framed_source.h"

#include <atomic>

namespace tensorgraft {
namespace {

class FramedSource final : public Source {
 public:
  FramedSource(SourceRange frame, std::uint64_t size, std::function<std::uint64_t()> locate)
      : Source(frame.source->name(), size), frame_(std::move(frame)), locate_(std::move(locate)) {}

  bool is_remote() const override { return frame_.source->is_remote(); }
  const SourceRange* frame() const override { return &frame_; }
  void check_unchanged() const override { frame_.source->check_unchanged(); }

 private:
  void read_inside(std::uint64_t offset, MutableBytes out) const override {
    if (start_ == 0) start_ = locate_();
    frame_.source->read(start_ + offset, out);
  }

  SourceRange frame_;
  std::function<std::uint64_t()> locate_;
  /// 0 until it is known.
  mutable std::atomic<std::uint64_t> start_ = 0;
};

}  // namespace

SourcePtr framed_source(SourceRange frame, std::uint64_t size,
                        std::function<std::uint64_t()> locate) {
  return std::make_shared<FramedSource>(std::move(frame), size, std::move(locate));
}

}  // namespace tensorgraft
