#include "codec/inflated_source.h"

#include <algorithm>
#include <exception>
#include <mutex>
#include <vector>

#include "base/cancellation.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/units.h"
#include "io/framed_source.h"

namespace tensorgraft {
namespace {

constexpr std::uint64_t chunk_bytes = 1 << 20;
/// A chunk that has been inflated this often is kept in the cache's file. Opening, sampling and
/// copying may each take a pass, and a transpose would take many more.
constexpr std::uint64_t passes_before_keeping = 6;
/// A deflate block may be of any length. A chunk that lies further than this from its access point
/// is kept at once.
constexpr std::uint64_t furthest_from_point = 16 * chunk_bytes;

/// A stream as chunks, which can be read in any order once the first pass has reached them.
class ChunkedStream {
 public:
  /// What the archive says of a raw stream.
  struct Expected {
    std::uint64_t size;
    std::optional<std::uint32_t> crc;
  };

  ChunkedStream(std::string name, SourceRange compressed, Wrapping wrapping,
                std::optional<Expected> expected, std::shared_ptr<InflateCache> cache)
      : name_(std::move(name)),
        compressed_(std::move(compressed)),
        wrapping_(wrapping),
        expected_(expected),
        cache_(std::move(cache)),
        number_(cache_->new_stream()) {}

  /// Takes the first pass to `end`, or to the end of the stream, and tells how far it has come.
  std::uint64_t reach(std::uint64_t end) {
    if (end > 0 && end <= reached_) return reached_;
    const std::scoped_lock lock(first_pass_mutex_);
    if (damage_) std::rethrow_exception(damage_);
    while (reached_ < end && !is_done_) {
      CancellationScope::check();
      try {
        advance();
      } catch (const Error& error) {
        // Damage is final. After another failure, such as a lost connection, the pass can go on.
        if (error.kind() == ErrorKind::data_loss) damage_ = std::current_exception();
        throw;
      }
    }
    return reached_;
  }

  bool is_truncated() const { return is_truncated_; }

  void read(std::uint64_t offset, MutableBytes out) {
    while (!out.empty()) {
      const std::uint64_t number = offset / chunk_bytes;
      const std::uint64_t within = offset % chunk_bytes;
      const MutableBytes part = out.first(std::min(out.size(), chunk_bytes - within));
      reach(offset + part.size());
      if (const std::optional<std::uint64_t> kept = record_of(number).kept) {
        cache_->read_kept(*kept + within, part);
      } else {
        cache_->chunk(number_, number, [&] { return inflate_again(number); })
            ->copy(reinterpret_cast<char*>(part.data()), part.size(), within);
      }
      offset += part.size();
      out = out.subspan(part.size());
    }
  }

 private:
  struct ChunkRecord {
    /// Without its window, which the cache keeps.
    Inflater::AccessPoint point;
    std::uint64_t window_place;
    std::size_t window_size;
    std::uint64_t passes = 1;
    /// Where the cache keeps the inflated chunk, if it does.
    std::optional<std::uint64_t> kept{};
  };

  ChunkRecord record_of(std::uint64_t number) {
    const std::scoped_lock lock(records_mutex_);
    return records_.at(number);
  }

  /// An inflater whose next byte is the one at `offset`.
  std::unique_ptr<Inflater> inflater_at(std::uint64_t offset,
                                        const Inflater::AccessPoint& point) const {
    auto inflater = std::make_unique<Inflater>(compressed_, wrapping_, point);
    std::string skipped(std::min(offset - point.decoded, chunk_bytes), '\0');
    for (std::uint64_t at = point.decoded; at < offset; at += skipped.size())
      inflater->next(mutable_bytes_of(skipped).first(std::min(offset - at, skipped.size())));
    return inflater;
  }

  /// Inflates one more chunk for the first time. Nothing changes unless all goes well.
  void advance() {
    const std::uint64_t start = reached_;
    std::unique_ptr<Inflater> inflater =
        first_pass_ ? std::move(first_pass_) : inflater_at(start, latest_);
    std::string bytes(std::min(chunk_bytes, expected_ ? expected_->size - start : chunk_bytes),
                      '\0');
    Inflater::AccessPoint latest = latest_;
    const std::size_t size = inflater->read(mutable_bytes_of(bytes), &latest);
    const bool is_short = size < bytes.size();
    const bool is_last = expected_ ? start + size == expected_->size : is_short;
    bytes.resize(size);
    const std::uint32_t crc = expected_ ? crc_of(CrcKind::crc32, bytes_of(bytes), crc_) : 0;
    if (expected_ && (is_short || (is_last && expected_->crc.value_or(crc) != crc))) {
      compressed_.source->check_unchanged();
      throw damaged_member(name_);
    }

    ChunkRecord record{{latest_.decoded, latest_.offset, latest_.bits},
                       cache_->keep(bytes_of(latest_.window)),
                       latest_.window.size()};
    if (start - latest_.decoded > furthest_from_point) record.kept = cache_->keep(bytes_of(bytes));
    cache_->chunk(number_, start / chunk_bytes, [&] { return std::move(bytes); });
    const std::scoped_lock lock(records_mutex_);
    records_.push_back(std::move(record));
    crc_ = crc;
    latest_ = is_last ? Inflater::AccessPoint() : std::move(latest);
    is_done_ = is_last;
    is_truncated_ = is_short && !inflater->has_ended();
    // The inflater is not held after a member's first chunk: an archive may have thousands of
    // members of which only the start is read.
    if (!is_last && (!expected_ || start > 0)) first_pass_ = std::move(inflater);
    reached_ = start + size;
  }

  std::string inflate_again(std::uint64_t number) {
    ChunkRecord record = record_of(number);
    record.point.window.resize(record.window_size);
    cache_->read_kept(record.window_place, mutable_bytes_of(record.point.window));
    const std::uint64_t start = number * chunk_bytes;
    std::string bytes(std::min(chunk_bytes, reached_ - start), '\0');
    inflater_at(start, record.point)->next(mutable_bytes_of(bytes));

    if (++record.passes >= passes_before_keeping) record.kept = cache_->keep(bytes_of(bytes));
    const std::scoped_lock lock(records_mutex_);
    records_[number].passes = record.passes;
    records_[number].kept = record.kept;
    return bytes;
  }

  std::string name_;
  SourceRange compressed_;
  Wrapping wrapping_;
  std::optional<Expected> expected_;
  std::shared_ptr<InflateCache> cache_;
  std::uint64_t number_;

  std::mutex records_mutex_;
  std::vector<ChunkRecord> records_;

  std::mutex first_pass_mutex_;
  std::unique_ptr<Inflater> first_pass_;
  std::atomic<std::uint64_t> reached_ = 0;
  Inflater::AccessPoint latest_;
  std::uint32_t crc_ = 0;
  bool is_done_ = false;
  bool is_truncated_ = false;
  std::exception_ptr damage_;
};

class InflatedSource final : public FramedSource {
 public:
  InflatedSource(std::string name, std::uint64_t size, SourceRange compressed,
                 std::unique_ptr<ChunkedStream> stream)
      : FramedSource(std::move(name), size, std::move(compressed)), stream_(std::move(stream)) {}

  bool is_compressed() const override { return true; }

  std::vector<Span> unchecked() const override {
    const std::uint64_t reached = stream_->reach(0);
    if (reached == size()) return {};
    return {{reached, size() - reached}};
  }

 private:
  void read_inside(std::uint64_t offset, MutableBytes out) const override {
    stream_->read(offset, out);
  }

  std::unique_ptr<ChunkedStream> stream_;
};

}  // namespace

SourcePtr inflated_member(std::string name, const SourceRange& compressed, std::uint64_t size,
                          std::optional<std::uint32_t> crc, std::shared_ptr<InflateCache> cache) {
  auto stream = std::make_unique<ChunkedStream>(
      name, compressed, Wrapping::raw, ChunkedStream::Expected{size, crc}, std::move(cache));
  return std::make_shared<InflatedSource>(std::move(name), size, compressed, std::move(stream));
}

SourcePtr inflated_file(std::string name, const SourcePtr& file, Wrapping wrapping,
                        Damage& damage) {
  const SourceRange compressed{file, 0, file->size()};
  auto stream = std::make_unique<ChunkedStream>(name, compressed, wrapping, std::nullopt,
                                                std::make_shared<InflateCache>());
  const std::uint64_t most = limits::unpacked(file->outermost().size());
  const std::uint64_t size = stream->reach(most + 1);
  if (size > most) {
    throw limit_exceeded("it is compressed twice, and inflates to over {}. Unpack it first",
                         human_bytes(most));
  }
  if (stream->is_truncated()) {
    damage.add(data_loss("the file is truncated: its compressed data breaks off after {}. Copy or "
                         "download it again",
                         counted(file->size(), "byte"))
                   .in_file(file->name()));
  }
  return std::make_shared<InflatedSource>(std::move(name), size, compressed, std::move(stream));
}

}  // namespace tensorgraft
