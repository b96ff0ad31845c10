#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/source.h"

// LevelDB's sorted table, as TensorFlow uses it. docs/formats/tensorflow.md has the layout.

namespace tensorgraft::sstable {

/// CRCs are stored masked, so that a CRC over data that holds CRCs stays strong.
std::uint32_t mask_crc(std::uint32_t crc);
std::uint32_t unmask_crc(std::uint32_t masked);

bool has_footer(const Source& source);

struct BlockHandle {
  std::uint64_t offset;
  std::uint64_t size;
};

/// Every block's checksum is checked before any of it is used. Safe to share between threads.
class Reader {
 public:
  /// Reads the footer and the index block.
  explicit Reader(SourcePtr source);

  const SourcePtr& source() const { return source_; }

  /// Visits all entries in key order. The views are valid only during the call.
  void for_each(
      const std::function<void(std::string_view key, std::string_view value)>& visit) const;

  /// The location of a key's value, which may be too large to hold in memory.
  std::optional<SourceRange> find(std::string_view key) const;

 private:
  SourceRange open_block(BlockHandle handle) const;

  SourcePtr source_;
  /// The data blocks, each with an upper bound of its keys.
  std::vector<std::pair<std::string, BlockHandle>> blocks_;
};

class Writer {
 public:
  /// Keys must ascend.
  void add(std::string_view key, std::string_view value);
  /// The whole file.
  std::string finish();

 private:
  class Block {
   public:
    explicit Block(std::size_t restart_interval) : restart_interval_(restart_interval) {}

    void add(std::string_view key, std::string_view value);
    std::size_t size() const { return entries_.size(); }
    const std::string& last_key() const { return last_key_; }
    std::string finish() const;

   private:
    std::size_t restart_interval_;
    std::size_t count_ = 0;
    std::string entries_;
    std::string restarts_ = std::string(4, '\0');
    std::string last_key_;
  };

  /// Appends a block and returns its encoded handle.
  std::string append(const Block& block);
  void end_data_block();

  std::string file_;
  Block data_{16};
  Block index_{1};
};

}  // namespace tensorgraft::sstable
