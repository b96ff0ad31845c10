#include "codec/zstd.h"

#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <new>
#include <utility>

#include "base/errors.h"
#include "io/cursor.h"

namespace tensorgraft::zstd {
namespace {

constexpr std::uint64_t piece_bytes = 128 << 10;
/// A decoder holds its window in memory. 8 MiB serves every level up to 19.
constexpr int largest_window_log = 23;

class Stream {
 public:
  explicit Stream(SourceRange compressed) : input_(std::move(compressed)) {
    if (!context_) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, largest_window_log);
  }

  /// Returns how much of `out` it has filled, which is less than all only at the end.
  std::size_t read(MutableBytes out) {
    ZSTD_outBuffer output{out.data(), out.size(), 0};
    while (output.pos < output.size) {
      if (held_.pos == held_.size) {
        const std::string_view bytes = input_.take(std::min(piece_bytes, input_.remaining()));
        held_ = {bytes.data(), bytes.size(), 0};
      }
      if (held_.size == 0 && !is_within_frame_) break;
      const std::size_t before = output.pos;
      const std::size_t status = ZSTD_decompressStream(context_.get(), &output, &held_);
      if (ZSTD_getErrorCode(status) == ZSTD_error_frameParameter_windowTooLarge)
        throw limit_exceeded("the zstd data needs a window of over 8 MiB, or is damaged");
      if (ZSTD_isError(status) != 0 || (held_.size == 0 && output.pos == before && status != 0))
        throw damaged();
      is_within_frame_ = status != 0;
    }
    return output.pos;
  }

  std::size_t memory_bytes() const { return ZSTD_sizeof_DCtx(context_.get()) + piece_bytes; }

  Error damaged() const {
    return data_loss("the zstd data is damaged or cut short. Copy or download it again")
        .at_offset(input_.position() - (held_.size - held_.pos));
  }

 private:
  Cursor input_;
  ZSTD_inBuffer held_{};
  bool is_within_frame_ = false;
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

/// Returns the decoded size.
std::uint64_t for_each_piece(SourceRange compressed, std::uint64_t limit,
                             const std::function<void(std::string_view)>& take) {
  Stream stream(std::move(compressed));
  std::string piece(piece_bytes, '\0');
  std::uint64_t total = 0;
  while (const std::size_t size = stream.read(mutable_bytes_of(piece))) {
    total += size;
    if (total > limit) throw limit_exceeded("the zstd data expands to more than {} bytes", limit);
    take({piece.data(), size});
  }
  return total;
}

class StreamDecoder final : public Decoder {
 public:
  StreamDecoder(SourceRange compressed, std::uint64_t start, std::uint64_t end = UINT64_MAX)
      : stream_(std::move(compressed)), left_(end) {
    for (std::string skipped; start > 0; start -= skipped.size()) {
      skipped.resize(std::min(start, piece_bytes));
      next(mutable_bytes_of(skipped));
    }
  }

  void next(MutableBytes out) final {
    if (stream_.read(out) < out.size()) throw stream_.damaged();
    left_ -= out.size();
    std::byte surplus{};
    if (left_ == 0 && stream_.read({&surplus, 1}) > 0) throw stream_.damaged();
  }

  std::size_t memory_bytes() const final { return stream_.memory_bytes(); }

 private:
  Stream stream_;
  std::uint64_t left_;
};

class HeadAndTail final : public Source {
 public:
  HeadAndTail(std::string name, std::uint64_t size, std::string head, std::string tail)
      : Source(std::move(name), size), head_(std::move(head)), tail_(std::move(tail)) {}

 private:
  void read_inside(std::uint64_t offset, MutableBytes out) const override {
    const std::uint64_t tail_start = size() - tail_.size();
    if (offset + out.size() <= head_.size()) {
      std::memcpy(out.data(), &head_[offset], out.size());
    } else if (offset >= tail_start) {
      std::memcpy(out.data(), &tail_[offset - tail_start], out.size());
    } else {
      throw data_loss("the zstd data is damaged, or holds more than one array").in_file(name());
    }
  }

  std::string head_;
  std::string tail_;
};

}  // namespace

std::unique_ptr<Decoder> decoder(SourceRange compressed, std::uint64_t start) {
  return std::make_unique<StreamDecoder>(std::move(compressed), start);
}

std::unique_ptr<Decoder> exact_decoder(SourceRange compressed, std::uint64_t size) {
  return std::make_unique<StreamDecoder>(std::move(compressed), 0, size);
}

std::string decode(SourceRange compressed, std::uint64_t limit) {
  std::string all;
  for_each_piece(std::move(compressed), limit, [&](std::string_view piece) { all += piece; });
  return all;
}

SourcePtr ends_of(SourceRange compressed, std::uint64_t limit,
                  const std::function<void()>& progress) {
  std::string name = compressed.source->name();
  std::string head;
  std::string before_last;
  std::string last;
  const std::uint64_t size =
      for_each_piece(std::move(compressed), limit, [&](std::string_view piece) {
        if (head.empty()) head = piece;
        before_last.swap(last);
        last = piece;
        progress();
      });
  return std::make_shared<HeadAndTail>(std::move(name), size, std::move(head), before_last + last);
}

}  // namespace tensorgraft::zstd
