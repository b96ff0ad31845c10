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

/// The edits of --auto come after the user's. So if a choice offers edits that must follow them,
/// this adds a first choice that spells the edits of --auto out as flags.
void spell_out_inferred_edits(const Plan& plan, const GraftOptions& options,
                              const Inference& inference, Audit& audit);

/// The options that complete a plan whose missing weights all make features that the graphs show to
/// be new. Empty for any other plan.
std::optional<GraftOptions> with_new_features_kept(const Plan& plan, GraftOptions options);
/// For tensors without a source: whether they are new, or may have one under another name.
void advise_on_missing(const Plan& plan, const Decisions& missing, Counsel& counsel);
/// Whether the two configs have one type of model for different tasks, as BertForMaskedLM and
/// BertForSequenceClassification do, and the entry lies outside the layers that they share.
bool is_in_a_new_head(const Plan& plan, const Entry& entry);
/// Whether two tables are named for features that are known to differ, such as `age` and `weekday`,
/// in a model whose other tables kept their names. Any other two may be one feature, renamed.
bool are_other_features(const Plan& plan, const Entry& source, const Entry& target);
/// Whether the entry is the bias of a weight that is restored.
bool is_new_bias(const Plan& plan, const Entry& entry);
/// The option that these tensors are new. Those that are added to old values start at zero.
Choice::Option as_new(const Plan& plan, const Decisions& decisions);

/// For a list of tables whose shapes are found again under other numbers. Empty if there is none.
std::optional<Choice> choice_for_shifted_tables(const Plan& plan);

/// For tensors that differ from their sources in size alone.
void advise_on_sizes(const Plan& plan, const Inference& inference, Decisions misfits,
                     Counsel& counsel);

}  // namespace tensorgraft
