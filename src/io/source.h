#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.h"

namespace tensorgraft {

class Descriptor;
struct SourceRange;

/// Bytes to read at any offset, from any thread.
class Source {
 public:
  Source(std::string name, std::uint64_t size) : name_(std::move(name)), size_(size) {}
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  /// What errors call it.
  const std::string& name() const { return name_; }
  std::uint64_t size() const { return size_; }

  /// Throws data_loss, saying how many bytes are missing, unless the range lies inside.
  void require(std::uint64_t offset, std::uint64_t size) const;
  /// Fills all of `out` or throws.
  void read(std::uint64_t offset, MutableBytes out) const;
  /// Checks the range before it allocates, so `size` may come from a file.
  std::string read_string(std::uint64_t offset, std::uint64_t size) const;

  /// All of it, read-only in memory; null if it cannot be mapped. Only for views that a caller asks
  /// for, since a mapped file that shrinks kills the process.
  virtual std::shared_ptr<const std::byte> map() const { return nullptr; }

  /// Null unless it is a local file.
  virtual std::shared_ptr<const Descriptor> descriptor() const { return nullptr; }

  /// Throws data_loss when the bytes may have changed since the source was opened.
  virtual void check_unchanged() const {}
  /// With the size, tells these bytes from others that had this name, on any machine.
  virtual std::string version() const { return {}; }

  /// Whether a read costs a request.
  virtual bool is_remote() const { return false; }
  /// Whether a read may cost inflating far more than it asks for.
  virtual bool is_compressed() const { return false; }
  /// For a source that is a part of another: about where it lies there.
  virtual const SourceRange* frame() const { return nullptr; }
  /// Whether its bytes are exactly those of its frame.
  virtual bool fills_frame() const { return false; }
  /// The file that it is a part of, at any depth, or else itself.
  const Source& outermost() const;

  /// The start and the size of some bytes.
  using Span = std::pair<std::uint64_t, std::uint64_t>;
  /// For a source under one checksum, such as a member of a zip archive: the bytes that must still
  /// be read before that is checked. Throws data_loss once the checksum is known to be wrong.
  virtual std::vector<Span> unchecked() const { return {}; }

 private:
  /// The range is inside and not empty.
  virtual void read_inside(std::uint64_t offset, MutableBytes out) const = 0;

  std::string name_;
  std::uint64_t size_;
};

using SourcePtr = std::shared_ptr<const Source>;

struct SourceRange {
  SourcePtr source;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// About where these bytes lie in the outermost file.
SourceRange in_outermost(SourceRange range);

/// Whether the source, or one that it is a part of, has unchecked() bytes.
bool has_unchecked_bytes(const Source& source);

SourcePtr memory_source(std::string name, std::string bytes);
/// All of such a source.
SourceRange memory_range(std::string name, std::string bytes);

/// A new file of known size, whose parts any thread may write in any order.
class Sink {
 public:
  Sink() = default;
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  /// An upload is the exception: it takes one write at a time, each where the last one ended.
  virtual bool is_upload() const { return false; }
  virtual void write(std::uint64_t offset, Bytes bytes) = 0;
  /// Takes these bytes without a copy, and tells whether it could.
  virtual bool clone(std::uint64_t /*offset*/, const SourceRange& /*bytes*/) { return false; }
  /// Reports any error that the writes deferred. With `sync`, the bytes are then on the disk.
  virtual void close(bool sync) = 0;
};

}  // namespace tensorgraft
