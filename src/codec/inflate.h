#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "engine/extent.h"
#include "io/cursor.h"
#include "io/source.h"

struct z_stream_s;  // NOLINT(readability-identifier-naming): zlib's.

namespace tensorgraft {

/// What surrounds deflated data. A zip member has nothing; the other two end in a checksum.
enum class Wrapping : std::uint8_t { raw, zlib, gzip };

/// Decodes a deflate stream in order. The members of a gzip file count as one stream.
class Inflater final : public Decoder {
 public:
  /// The start of a deflate block, with all that is needed to resume there.
  struct AccessPoint {
    /// How many bytes come before it. 0 stands for the start of the stream.
    std::uint64_t decoded = 0;
    /// The block starts `bits` bits before this offset of the compressed range.
    std::uint64_t offset = 0;
    int bits = 0;
    /// The last decoded bytes, which the block may refer to.
    std::string window{};
  };

  Inflater(const SourceRange& compressed, Wrapping wrapping);
  /// Starts at a point, which means that a checksum may go unchecked.
  Inflater(const SourceRange& compressed, Wrapping wrapping, const AccessPoint& start);
  ~Inflater() override;

  void next(MutableBytes out) override;
  /// Fills `out`, or less of it if the stream or the range ends, and tells how much. If `latest` is
  /// given, moves it on to a late access point among these bytes. Throws data_loss for damage.
  std::size_t read(MutableBytes out, AccessPoint* latest = nullptr);
  /// False after a short read() if the range ends before the stream does.
  bool has_ended() const { return has_ended_; }

 private:
  void refill();
  /// Where zlib's next byte lies in the compressed range.
  std::uint64_t offset() const;
  void end_member();
  void note_access_point(AccessPoint& latest) const;

  SourceRange compressed_;
  Wrapping wrapping_;
  Cursor input_;
  std::unique_ptr<z_stream_s> stream_;
  std::uint64_t decoded_;
  /// Having started at an access point, zlib does not expect the trailer that follows.
  bool is_inside_member_;
  bool has_ended_ = false;
};

/// Decodes the first `used` bytes of a stream that must hold exactly `size`. With the last of them
/// it inflates the rest, since the stream's checksum comes at its end.
std::unique_ptr<Decoder> exact_inflater(const SourceRange& compressed, Wrapping wrapping,
                                        std::uint64_t size, std::uint64_t used);

}  // namespace tensorgraft
