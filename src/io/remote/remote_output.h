#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/output.h"
#include "io/remote/staging_prefix.h"

namespace tensorgraft {

/// An output in a store. All files go up unseen; commit() then publishes the data, and the index
/// last. When that replaces several files, a journal lets the next writer complete the switch.
class RemoteOutput final : public Output {
 public:
  RemoteOutput(StagingPrefix prefix, std::uint64_t max_memory);
  ~RemoteOutput() override;

  bool settled_earlier_switch() const override { return settled_earlier_switch_; }
  std::unique_ptr<Sink> create(const std::string& file, std::uint64_t size, Stage stage) override;
  void adopt(const Draft& draft, Stage stage) override { switch_.drafts[stage].push_back(draft); }
  void commit(const std::vector<std::string>& old_files) override;

 private:
  struct Replacement {
    std::vector<std::string> old_files;
    std::map<Stage, std::vector<Draft>> drafts;

    std::vector<std::string> new_files() const;
    std::string serialize() const;
    static Replacement read(const Path& journal);
  };

  void publish_anew();
  /// Every step can be repeated.
  void replay(Replacement steps) const;

  StagingPrefix prefix_;
  std::uint64_t max_memory_;
  Replacement switch_;
  /// What to discard unless it is committed.
  std::vector<Draft> own_;
  bool settled_earlier_switch_ = false;
};

}  // namespace tensorgraft
