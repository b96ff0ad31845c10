#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/output.h"
#include "io/remote/staging_prefix.h"

namespace tensorgraft {

/// An output in a store. All files go up unseen; commit() then publishes the data, and the index
/// last. When that replaces several files, a journal lets the next writer complete the commit.
class RemoteOutput final : public Output {
 public:
  RemoteOutput(StagingPrefix prefix, std::uint64_t max_memory);
  ~RemoteOutput() override;

  bool recovered() const override { return recovered_; }
  std::unique_ptr<Sink> create(const std::string& file, std::uint64_t size, Stage stage) override;
  void adopt(const StagedFile& staged, Stage stage) override {
    replacement_.staged_files[stage].push_back(staged);
  }
  void commit(const std::vector<std::string>& old_files) override;

 private:
  struct Replacement {
    std::vector<std::string> old_files;
    std::map<Stage, std::vector<StagedFile>> staged_files;

    std::vector<std::string> new_files() const;
    std::string serialize() const;
    static Replacement read(const Path& journal);
  };

  void publish_anew();
  /// Every step can be repeated.
  void replay(Replacement steps) const;

  StagingPrefix prefix_;
  std::uint64_t max_memory_;
  Replacement replacement_;
  /// What to discard unless it is committed.
  std::vector<StagedFile> own_;
  bool recovered_ = false;
};

}  // namespace tensorgraft
