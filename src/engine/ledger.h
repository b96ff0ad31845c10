#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>
#include <vector>

#include "engine/extent.h"
#include "io/spill_file.h"

namespace tensorgraft {

class Worker;

/// Every stored byte that a job reads passes through here, in whatever pieces and on whatever
/// thread. The ledger sums the pieces' checksums and checks an extent once all of it has been seen.
/// It also gives random access to extents that can only be decoded in order.
class Ledger {
 public:
  explicit Ledger(SpillFile& spill_file);
  ~Ledger();

  void read(const ExtentPtr& extent, std::uint64_t offset, MutableBytes out, Worker& worker);

  /// The extents with a checksum of which only a part has been read.
  std::vector<ExtentPtr> partly_read();
  /// Reads the rest of a partly read extent, which checks its checksum.
  void read_rest(const ExtentPtr& extent, Worker& worker);

  /// Remembers a source, and the archives around it, for unchecked() and check_sources().
  void watch(SourcePtr source);
  /// What is left to read of the innermost watched sources that have a checksum of their own.
  std::vector<SourceRange> unchecked() const;
  /// Throws when a watched source changed during the job.
  void check_sources() const;

 private:
  struct Account;

  Account& account_of(const ExtentPtr& extent);
  static void record(Account& account, std::uint64_t offset, Bytes bytes);
  void read_decoded(Account& account, std::uint64_t offset, MutableBytes out, Worker& worker);
  void decode(Account& account, MutableBytes out);
  void decode_until(Account& account, std::uint64_t end, Worker& worker);
  void limit_decoders(Account& account);

  SpillFile& spill_file_;
  std::mutex mutex_;
  std::unordered_map<const Extent*, std::unique_ptr<Account>> accounts_;
  std::set<SourcePtr> sources_;
  /// Shared by the PiecewiseCrc of all accounts.
  std::atomic<std::int64_t> runs_ = 0;
  std::atomic<std::size_t> decoder_bytes_ = 0;
};

}  // namespace tensorgraft
