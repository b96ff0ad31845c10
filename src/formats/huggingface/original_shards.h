#pragma once

#include <span>
#include <string>
#include <vector>

#include "formats/rewriter.h"

namespace tensorgraft::huggingface {

/// Shards that are each written as a copy, under their own names and with a copy of their index.
class OriginalShards final : public Original {
 public:
  struct Shard {
    std::string file;
    std::shared_ptr<const Original> original;
    /// Of its entries.
    std::vector<std::string> names;
  };

  /// There is at least one shard.
  OriginalShards(std::span<const Entry> entries, SourcePtr index, std::vector<Shard> shards)
      : Original(entries), index_(std::move(index)), shards_(std::move(shards)) {}

  std::vector<std::string> contents() const override;
  std::string extension() const override { return shards_.front().original->extension(); }
  /// The destination is a folder, and its name is that of the index.
  WritePlan copy_with(std::span<const Entry* const> changed,
                      const Destination& destination) const override;

 private:
  SourcePtr index_;
  std::vector<Shard> shards_;
};

}  // namespace tensorgraft::huggingface
