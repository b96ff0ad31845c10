#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorgraft/audit.h"
#include "tensorgraft/checkpoint.h"
#include "tensorgraft/edit.h"
#include "tensorgraft/inspect.h"
#include "tensorgraft/job.h"

namespace tensorgraft {

/// One line of a map. Either name may end in `:0` or hold `/part_N`.
struct NamePair {
  std::string target;
  std::string source;
  /// The file and line that it came from, for error messages.
  std::string location{};
};

/// Reads lines of `target_name source_name`.
std::vector<NamePair> read_name_map(const std::string& path);

/// Tensors that have a row for each token. A vocabulary is a file of one token a line, a
/// vocab.json or a tokenizer.json.
struct VocabularyChange {
  std::string glob;
  std::string old_path;
  std::string new_path;
};

/// Globs are matched against the target's names; one that matches nothing is a not_found error.
struct GraftOptions {
  /// Edits to apply to the source first.
  std::vector<Edit> edits{};
  /// Names that the map does not list are paired as they are.
  std::vector<NamePair> map{};
  std::vector<std::string> exclude{};
  std::vector<std::string> only{};
  /// Restore only what `map` lists.
  bool listed_only = false;
  /// Tensors that may differ in size: the leading indices of each axis are kept.
  std::vector<std::string> resize{};
  /// `zeros`, `init` or `mean`, each with an optional `GLOB=` in front. The last glob that matches
  /// wins, then the last bare one.
  std::vector<std::string> fill{};
  bool include_global_step = false;
  /// Accept `missing` and `mismatch`.
  bool partial = false;
  /// Values are read only to learn whether two sources of one tied group are equal.
  JobOptions job{};
  /// Rows move with their tokens, and `fill` serves new ones. The last glob that matches wins.
  std::vector<VocabularyChange> vocab{};
  /// Carry on training: also take the step counters and, between torch files, the optimizer's
  /// state, the scheduler and the epoch. Throws invalid_argument when it is uncertain which
  /// parameter a state belongs to.
  bool resume = false;
  /// After `edits`, apply those that a Match is sure of.
  bool infer_edits = false;
  /// The checks to close, each as `KIND` or `KIND=GLOB`.
  std::vector<std::string> accept{};
};

enum class GraftStatus : std::uint8_t { restored, resized, kept, missing, mismatch };

std::string_view name_of(GraftStatus status);

/// What happens to one tensor of the target.
struct GraftedTensor {
  std::string name;
  GraftStatus status;
  /// The source tensor that it was paired with, by its name after the edits.
  std::optional<std::string> source;
  /// Why it has this status, for people. Empty for a plain copy.
  std::string detail;
  /// Why the matcher is sure of its source. Empty when it is not, or was not needed.
  std::string evidence{};
};

/// The plan of a warm start. Immutable and cheap to copy.
class Graft {
 public:
  /// Plans TARGET with SOURCE's values in it. An incomplete plan is no error: see ok().
  Graft(const Checkpoint& source, const Checkpoint& target, const GraftOptions& options = {});

  /// In the target's order, without bookkeeping.
  const std::vector<GraftedTensor>& tensors() const;
  /// Source tensors that nothing came from.
  const std::vector<std::string>& unused() const;
  /// Tensors of a spec that have no source, and so are not in the result.
  const std::vector<std::string>& left_out() const;
  const std::vector<std::string>& warnings() const;
  /// The share of the target's weight elements that come from the source.
  double coverage() const;
  /// The open checks, and the suggestions and choices that would make the plan ok().
  const Audit& audit() const;
  const std::vector<Check>& checks() const { return audit().checks; }

  /// False when a check is open or nothing is restored. Unless `partial`, also when a tensor is
  /// missing or mismatched.
  bool ok() const;
  /// Why the plan is not ok(), in one line. Empty when it is.
  const std::string& objection() const;
  /// The result, to save() or read; a cast that overflows then throws.
  /// Throws CheckError while a check is open, and otherwise invalid_argument unless ok().
  Checkpoint result() const;

  /// The report: the tensors that are not plain copies, grouped by cause, and then the audit.
  std::string render(Rendering rendering) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace tensorgraft
