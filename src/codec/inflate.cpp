#include "codec/inflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <new>

#include "base/errors.h"
#include "io/cursor.h"

namespace tensorgraft {
namespace {

constexpr std::uint64_t step_bytes = 64 << 10;

class Inflater final : public Decoder {
 public:
  explicit Inflater(SourceRange compressed) : input_(std::move(compressed)) {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }

  ~Inflater() override { inflateEnd(&stream_); }

  void next(MutableBytes out) override {
    while (!out.empty()) {
      if (stream_.avail_in == 0) {
        const std::string_view bytes = input_.take(std::min(step_bytes, input_.remaining()));
        stream_.next_in = reinterpret_cast<const Bytef*>(bytes.data());
        stream_.avail_in = static_cast<uInt>(bytes.size());
      }
      const auto wanted = static_cast<uInt>(std::min<std::size_t>(out.size(), 1U << 30));
      stream_.next_out = reinterpret_cast<Bytef*>(out.data());
      stream_.avail_out = wanted;
      const int status = inflate(&stream_, Z_NO_FLUSH);
      out = out.subspan(wanted - stream_.avail_out);
      if (status != Z_OK && (status != Z_STREAM_END || !out.empty())) {
        throw data_loss("the compressed data is damaged. Copy or download it again")
            .at_offset(input_.position() - stream_.avail_in);
      }
    }
  }

 private:
  Cursor input_;
  z_stream stream_{};
};

}  // namespace

std::unique_ptr<Decoder> inflater(SourceRange compressed) {
  return std::make_unique<Inflater>(std::move(compressed));
}

}  // namespace tensorgraft
