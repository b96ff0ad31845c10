#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "engine/engine.h"
#include "tensor/impl.h"

namespace tensorgraft {

/// A checksum that is known once its segment has been written.
struct PendingCrc {
  CrcKind kind;
  std::atomic<std::uint32_t> value = 0;
};

/// For each tensor by name, how many of its values a cast destroyed.
using Overflows = std::map<std::string, std::uint64_t>;

std::string describe(const Overflows& overflows);

/// The content of one output file, as segments from first to last. A format's writer only appends
/// them and never seeks; write() then delivers them in parallel, or to an upload in order.
class Segments {
 public:
  using Emit = std::function<void(Bytes)>;
  using Stream = std::function<void(const Emit&, Worker&)>;
  using Computed = std::function<std::string()>;

  std::uint64_t size() const { return size_; }

  void reserve(std::size_t count) { segments_.reserve(count); }

  void add_literal(std::string bytes);

  /// The bytes of a fixed-width tensor. `name` is for reports and must outlive the segments.
  void add_tensor(const Tensor& tensor, std::string_view name);
  /// The same, and returns their checksum. A stored one is reused, since the job verifies it.
  std::shared_ptr<const PendingCrc> add_tensor(const Tensor& tensor, std::string_view name,
                                               CrcKind kind);

  /// Bytes that one task emits in order, such as encoded strings. `produce` sets `crc`, if given.
  void add_stream(std::uint64_t size, Stream produce, std::shared_ptr<PendingCrc> crc = nullptr);
  /// A copy of a whole file, or of a part.
  void add_copy(const SourcePtr& source) { add_copy({source, 0, source->size()}); }
  void add_copy(const SourceRange& range);

  /// Bytes computed once all earlier segments and files are written, so they may use checksums.
  void add_computed(std::uint64_t size, Computed compute);

  /// Does not verify what was read: the caller does so once, for the whole job.
  void write(Sink& sink, Engine& engine, Overflows& overflows) const;

  /// The files that its bytes come from, some perhaps several times.
  void for_each_source(const std::function<void(const Source&)>& visit) const;

  // For a file that another process writes.

  /// False when all its bytes are literal or computed.
  bool reads_sources() const;
  /// Hands `take` the sizes, names, literal bytes and source ranges of the segments, from which two
  /// processes can tell that they have planned the same file.
  void describe_layout(const Emit& take) const;
  /// The checksums that write() computed, to be set on the same segments in another process.
  std::vector<std::int64_t> checksums() const;
  void set_checksums(const std::vector<std::int64_t>& values) const;

 private:
  class Writer;

  struct TensorBytes {
    Tensor tensor;
    std::string_view name;
    /// Null when no checksum is to be computed.
    std::shared_ptr<PendingCrc> crc;
  };

  struct Segment {
    std::uint64_t offset;
    std::uint64_t size;
    std::variant<std::string, TensorBytes, Stream, Computed> content;
  };

  void add(std::uint64_t size, decltype(Segment::content) content);

  std::vector<Segment> segments_;
  std::vector<std::shared_ptr<PendingCrc>> crcs_;
  /// The bytes that streams copy.
  std::vector<SourceRange> copied_;
  std::uint64_t size_ = 0;
};

}  // namespace tensorgraft
