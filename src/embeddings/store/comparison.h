#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "embeddings/row_scan.h"
#include "embeddings/store/rows.h"

namespace tensorgraft::embeddings {

/// Compares batches with what Redis holds, on any thread, and sums up by table.
class Comparison {
 public:
  void add(const Batch& batch, TableKeys keys, redis::Client& client);

  std::uint64_t rows() const { return rows_; }
  std::vector<Verification::Problem> problems() const;

 private:
  struct Faults {
    std::uint64_t rows = 0;
    std::int64_t lowest_id = INT64_MAX;
  };

  std::mutex mutex_;
  std::uint64_t rows_ = 0;
  /// By table, and by whether the rows are there at all.
  std::map<std::pair<std::string, bool>, Faults> faults_;
};

}  // namespace tensorgraft::embeddings
