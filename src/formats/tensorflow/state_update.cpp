#include "formats/tensorflow/state_update.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "formats/tensorflow/state_file.h"

namespace tensorgraft::tensorflow {
namespace {

/// A state file that names other checkpoints is their run's. With the output in it, training would
/// resume from the output, and a CheckpointManager would later delete it.
class StateUpdate {
 public:
  StateUpdate(const Path& prefix, bool takes_over) : name_(prefix.name()) {
    const Path path = prefix.sibling(state_file_name);
    const SourcePtr file = path.is_file() ? path.open() : nullptr;
    if (!file && path.exists()) throw invalid_argument("it is no file").in_file(path.text());
    if (!file || file->size() == 0) return;
    state_ = within_file(path.text(), [&] { return StateFile::read(*file); });
    belongs_to_other_run_ =
        !takes_over && std::ranges::any_of(state_.names(), [&](const std::string& other) {
          return other != name_;
        });
  }

  bool belongs_to_other_run() const { return belongs_to_other_run_; }
  /// The checkpoint that is the latest now. It needs belongs_to_other_run().
  std::string latest() const { return state_.names().front(); }

  std::string text() {
    if (!belongs_to_other_run_) state_.record(name_);
    return state_.text();
  }

 private:
  std::string name_;
  StateFile state_;
  bool belongs_to_other_run_ = false;
};

}  // namespace

void add_state_file(const Path& prefix, bool takes_over, bool must_open, WritePlan& plan) {
  const std::string file_name = in_quotes(prefix.sibling(state_file_name).text());
  std::optional<StateUpdate> now;
  try {
    now.emplace(prefix, takes_over);
  } catch (const Error&) {
    plan.notes.push_back(
        file_name +
        " is no state file, and is left alone; so latest_checkpoint will not find the output");
    return;
  }
  if (!now->belongs_to_other_run()) {
    plan.files.push_back({.name = std::string(state_file_name),
                          .stage = Stage::pointer,
                          .updated = [=] { return StateUpdate(prefix, takes_over).text(); }});
    plan.files.back().segments.add_literal(now->text());
  } else if (now->latest() != prefix.name() && must_open) {
    plan.concerns.push_back(
        {{"run",
          {},
          formatted("{} names {} as the latest checkpoint, so training would start from that and "
                    "not from the output",
                    file_name, in_quotes(now->latest()))},
         {{{"--latest"},
           "the run should go on from the output, which it may then delete as any old checkpoint"}},
         "you will restore the output by its path"});
  } else if (now->latest() != prefix.name()) {
    plan.notes.push_back(formatted("{} is left alone, so {} stays the latest checkpoint", file_name,
                                   in_quotes(now->latest())));
  }
}

}  // namespace tensorgraft::tensorflow
