#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/hash_index.h"
#include "match/rules/wording.h"
#include "tensorgraft/edit.h"

namespace tensorgraft::matching {

struct Rule {
  Edit edit;
  /// How many tensors it is meant for, and why.
  std::size_t tensors = 0;
  std::string evidence{};
};

/// What one edit is to do to a few tensors.
struct Task {
  /// As in Step::lines, such as `concat < 0 >`.
  std::string lines;
  /// Ids of the rewriter's names.
  std::vector<std::size_t> from;
  /// The new names. None for an edit of the shape alone.
  std::vector<std::string_view> to{};
  /// Of a split into parts that differ.
  Shape sizes{};
  std::string_view evidence{};
  bool is_done = false;

  std::string_view verb() const { return std::string_view(lines).substr(0, lines.find(' ')); }
};

inline constexpr const char* renaming = "rename < >";

/// The edits that do `task` with these words.
std::vector<Edit> edits_for(const Task& task, const Wording& wording);

/// Follows the names of a checkpoint through the rules that it writes. It tries each rule on all
/// names first, so that a rule is as wide as it can be and does no more than it was asked to.
class Rewriter {
 public:
  /// Whether the tensor with this id may not end up under this name.
  using IsForbidden = std::function<bool(std::size_t id, std::string_view name)>;

  /// The ids are the positions among the checkpoint's entries.
  Rewriter(const Checkpoint& source, IsForbidden is_forbidden);

  std::string_view name(std::size_t id) const { return names_[id]; }
  std::optional<std::size_t> find(std::string_view name) const;
  /// A name that lives as long as the rewriter.
  std::string_view keep(std::string name) { return storage_.emplace_back(std::move(name)); }

  /// Adds `rule`, which changes names as `new_name` does, unless two would collide.
  void rewrite(Rule rule,
               const std::function<std::optional<std::string>(std::string_view)>& new_name);

  /// Adds rules that do the tasks, each of which has tensors of its own. The tensors of tasks that
  /// are done already stay as they are; others may be renamed along.
  void perform(std::vector<Task> tasks);

  /// What `task` does to its names, without their last `cut` segments or else their first.
  Example example_of(const Task& task, std::size_t cut) const;
  /// How many last segments a rename leaves as they are.
  std::size_t unchanged_segments(const Task& task) const;

  std::vector<Rule> take_rules() { return std::exchange(rules_, {}); }

 private:
  struct Change {
    std::size_t id;
    /// Empty for a tensor of a task, which knows its own.
    std::string_view name;
  };

  bool try_group(const std::vector<Task*>& group);
  bool try_rule(const Task& task, const Wording& wording);
  std::optional<std::vector<Change>> changes_by(const Task& task, const Wording& wording);
  bool are_names_free(const Task& task, const std::vector<Change>& changes) const;
  void commit(const Task& task, const Wording& wording, const std::vector<Change>& changes);
  void make_room_for(const Task& task);
  void rename(const std::vector<Change>& changes);

  /// Null views for tensors that were joined or cut.
  std::vector<std::string_view> names_;
  /// Finds positions in `names_`. The slots of former names stay, but no longer compare equal.
  HashIndex ids_;
  std::deque<std::string> storage_;
  IsForbidden is_forbidden_;
  std::vector<Task*> task_of_;
  /// How many more names may be tried against patterns. Then rules spell their names out.
  std::int64_t budget_;
  std::vector<Rule> rules_;
};

}  // namespace tensorgraft::matching
