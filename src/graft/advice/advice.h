#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graft/advice/inference.h"
#include "graft/globs.h"
#include "graft/plan.h"
#include "tensorgraft/audit.h"

namespace tensorgraft {

/// The audit of a graft, with what would complete its plan.
struct Counsel {
  Audit audit;
  /// What must hold for the suggestions to be right, as whole sentences.
  std::vector<std::string> conditions{};
  /// The rules that --auto would add, if they change the plan.
  std::vector<std::string> rules{};

  void suggest(const Flags& flags) { audit.suggestions = std::move(audit.suggestions) + flags; }
};

/// Adds to `counsel` what would complete an incomplete plan. What the files decide becomes a
/// suggestion. All else becomes a choice, whose flags go after the suggestions.
void add_advice(const Plan& plan, const GraftOptions& options, const Inference& inference,
                Counsel& counsel);

/// Under --auto, puts a choice of its edits in front, if another choice has edits that must follow
/// them.
void spell_out_inferred_edits(const Plan& plan, const GraftOptions& options,
                              const Inference& inference, Audit& audit);

/// The options that complete a plan whose missing weights all make features that the graphs show to
/// be new. Empty for any other plan.
std::optional<GraftOptions> with_new_features_kept(const Plan& plan, GraftOptions options);
/// For tensors without a source: whether they are new, or may have one under another name.
void advise_on_missing(const Plan& plan, const Decisions& missing, Counsel& counsel);
/// Whether the configs show one body under another task, and the entry lies outside its layers.
bool is_in_a_new_head(const Plan& plan, const Entry& entry);
/// Whether two tables are named for features that are known to differ, such as `age` and `weekday`,
/// in a model whose other tables kept their names. Any other two may be one feature, renamed.
bool are_other_features(const Plan& plan, const Entry& source, const Entry& target);
/// The option that these tensors are new. Those that are added to old values start at zero.
Choice::Option as_new(const Plan& plan, const Decisions& decisions);

/// For a list of tables whose shapes are found again under other numbers. Empty if there is none.
std::optional<Choice> choice_for_shifted_tables(const Plan& plan);

/// For tensors that differ from their sources in size alone.
void advise_on_sizes(const Plan& plan, const Inference& inference, Decisions misfits,
                     Counsel& counsel);

inline Choice::Option exclusion(const Plan& plan, const Decisions& decisions, std::string when) {
  return {flags_for("--exclude", decisions, plan),
          std::move(when) + ", so the target's values stay"};
}

}  // namespace tensorgraft
