#include "codec/inflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <new>
#include <utility>

#include "base/errors.h"

namespace tensorgraft {
namespace {

constexpr std::uint64_t step_bytes = 64 << 10;
constexpr std::uint64_t gzip_trailer_bytes = 8;
constexpr std::size_t window_bytes = 1 << MAX_WBITS;
/// Noting a point copies a window, which must not happen for every tiny block.
constexpr std::uint64_t least_point_distance = 2 * window_bytes;

int window_bits_for(Wrapping wrapping) {
  if (wrapping == Wrapping::raw) return -MAX_WBITS;
  return wrapping == Wrapping::gzip ? MAX_WBITS + 16 : MAX_WBITS;
}

Error damaged_stream(const SourceRange& compressed, std::uint64_t offset) {
  // If another program has replaced the file meanwhile, that is the error to report.
  compressed.source->check_unchanged();
  return data_loss("the compressed data is damaged. Copy or download it again")
      .in_file(compressed.source->name())
      .at_offset(compressed.offset + offset);
}

class ExactInflater final : public Decoder {
 public:
  ExactInflater(const SourceRange& compressed, Wrapping wrapping, std::uint64_t size,
                std::uint64_t used)
      : compressed_(compressed),
        inflater_(compressed, wrapping),
        left_(used),
        unused_(size - used) {}

  void next(MutableBytes out) override {
    inflater_.next(out);
    left_ -= out.size();
    if (left_ > 0) return;
    for (std::string skipped; unused_ > 0; unused_ -= skipped.size()) {
      skipped.resize(std::min(unused_, step_bytes));
      inflater_.next(mutable_bytes_of(skipped));
    }
    std::byte surplus{};
    if (inflater_.read({&surplus, 1}) > 0 || !inflater_.has_ended())
      throw damaged_stream(compressed_, 0);
  }

 private:
  SourceRange compressed_;
  Inflater inflater_;
  std::uint64_t left_;
  std::uint64_t unused_;
};

}  // namespace

Inflater::Inflater(const SourceRange& compressed, Wrapping wrapping)
    : Inflater(compressed, wrapping, AccessPoint()) {}

Inflater::Inflater(const SourceRange& compressed, Wrapping wrapping, const AccessPoint& start)
    : compressed_(compressed),
      wrapping_(wrapping),
      input_(compressed),
      stream_(std::make_unique<z_stream>()),
      decoded_(start.decoded),
      is_inside_member_(start.decoded > 0) {
  input_.skip(start.offset - (start.bits > 0 ? 1 : 0));
  const int shared_byte = start.bits > 0 ? input_.fixed<std::uint8_t>() : 0;
  const int window_bits = window_bits_for(is_inside_member_ ? Wrapping::raw : wrapping);
  if (inflateInit2(stream_.get(), window_bits) != Z_OK) throw std::bad_alloc();
  if (!is_inside_member_) return;
  inflatePrime(stream_.get(), start.bits, shared_byte >> (8 - start.bits));
  inflateSetDictionary(stream_.get(), reinterpret_cast<const Bytef*>(start.window.data()),
                       static_cast<uInt>(start.window.size()));
}

Inflater::~Inflater() { inflateEnd(stream_.get()); }

void Inflater::next(MutableBytes out) {
  if (read(out) < out.size()) throw damaged_stream(compressed_, offset());
}

std::size_t Inflater::read(MutableBytes out, AccessPoint* latest) {
  std::size_t done = 0;
  // zlib may pause after a few empty blocks that lie in the bits that it has already taken.
  int stalls = 0;
  while (done < out.size() && !has_ended_) {
    if (stream_->avail_in == 0) refill();
    const auto wanted = static_cast<uInt>(std::min<std::size_t>(out.size() - done, 1U << 30));
    stream_->next_out = reinterpret_cast<Bytef*>(&out[done]);
    stream_->avail_out = wanted;
    const int status = inflate(stream_.get(), latest != nullptr ? Z_BLOCK : Z_NO_FLUSH);
    done += wanted - stream_->avail_out;
    decoded_ += wanted - stream_->avail_out;
    if (status == Z_STREAM_END) {
      end_member();
    } else if (status != Z_OK && status != Z_BUF_ERROR) {
      throw damaged_stream(compressed_, offset());
    } else if (status == Z_BUF_ERROR && offset() == compressed_.size && ++stalls > 8) {
      break;
    } else if (latest != nullptr) {
      note_access_point(*latest);
    }
  }
  return done;
}

void Inflater::refill() {
  const std::string_view bytes = input_.take(std::min(step_bytes, input_.remaining()));
  stream_->next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream_->avail_in = static_cast<uInt>(bytes.size());
}

std::uint64_t Inflater::offset() const {
  return input_.position() - stream_->avail_in - compressed_.offset;
}

void Inflater::end_member() {
  std::uint64_t trailer = std::exchange(is_inside_member_, false) ? gzip_trailer_bytes : 0;
  const std::uint64_t next = offset() + trailer;
  // gzip itself passes over whatever else follows, such as a tape's padding.
  has_ended_ = wrapping_ != Wrapping::gzip || !fits(next, 2, compressed_.size) ||
               compressed_.source->read_string(compressed_.offset + next, 2) != "\x1f\x8b";
  if (has_ended_) return;
  for (; trailer > 0; --trailer, ++stream_->next_in, --stream_->avail_in) {
    if (stream_->avail_in == 0) refill();
  }
  inflateReset2(stream_.get(), window_bits_for(wrapping_));
}

void Inflater::note_access_point(AccessPoint& latest) const {
  constexpr int in_last_block = 64;
  constexpr int before_block = 128;
  if ((stream_->data_type & (before_block | in_last_block)) != before_block ||
      decoded_ - latest.decoded < least_point_distance)
    return;
  latest = {decoded_, offset(), stream_->data_type & 7, std::string(window_bytes, '\0')};
  uInt size = 0;
  inflateGetDictionary(stream_.get(), reinterpret_cast<Bytef*>(latest.window.data()), &size);
  latest.window.resize(size);
}

std::unique_ptr<Decoder> exact_inflater(const SourceRange& compressed, Wrapping wrapping,
                                        std::uint64_t size, std::uint64_t used) {
  return std::make_unique<ExactInflater>(compressed, wrapping, size, used);
}

}  // namespace tensorgraft
