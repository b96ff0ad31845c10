#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/output.h"
#include "io/remote/remote_replacement.h"
#include "io/remote/staging_prefix.h"
#include "tensorgraft/error.h"

namespace tensorgraft {

/// An output in a store. All files go up unseen, and commit() publishes them. For several it first
/// creates a journal, which shuts out other commits and lets the next writer complete this one.
class RemoteOutput final : public Output {
 public:
  RemoteOutput(StagingPrefix prefix, std::uint64_t max_memory);
  ~RemoteOutput() override;

  bool recovered() const override { return recovered_; }
  std::unique_ptr<Sink> create(const std::string& file, std::uint64_t size, Stage stage) override;
  void adopt(const StagedFile& staged, Stage stage) override;
  bool try_lock_pointer() override;
  void guard(const std::vector<std::string>& old_files) override;
  void commit(const std::vector<std::string>& old_files) override;

 private:
  void commit_with_journal();
  /// Runs the steps, or those that are left should another process be running them too. False when
  /// they cannot be completed.
  bool complete(const RemoteReplacement& replacement,
                const std::optional<RemoteReplacement::Steps>& steps) const;
  /// Clears up after a commit, unless a later writer has made a journal since.
  void sweep(const RemoteReplacement& replacement, const ObjectVersion& journal) const;
  Error conflict() const;

  StagingPrefix prefix_;
  std::uint64_t max_memory_;
  RemoteReplacement replacement_;
  /// The uploads that the destructor discards.
  std::vector<ObjectChange> uncommitted_;
  bool recovered_ = false;
};

}  // namespace tensorgraft
