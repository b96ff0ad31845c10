#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "checkpoint/labels.h"
#include "graft/plan.h"
#include "graft/selection.h"

namespace tensorgraft {

/// Finds the source of each tensor of a plan, by the map, its label or its name. The steps come in
/// the order below, since each follows the decisions of the one before.
class Pairing {
 public:
  /// Throws for an option that names nothing.
  Pairing(Plan& plan, const GraftOptions& options);

  /// Fills Plan::weights and Plan::unplaced. The caller settles the weights.
  void pair_weights();
  /// Tied names and moving averages.
  void pair_followers();
  void pair_slots();
  void pair_counters();
  void list_unused();

 private:
  static constexpr const char* listed_only_flag = "--listed-only";

  const Entry* averaged_variable(const Entry& entry) const;
  bool is_mapped(const Entry& entry) const;
  const Entry* source_by_name(const Entry& target) const;
  const Entry* slot_of(const Entry& variable, const Entry& target) const;
  bool are_equal(const Entry& first, const Entry& other) const;
  bool keep_if_excluded(Decision& decision) const;
  bool keep_if_not_selected(Decision& decision) const;
  void take(Decision& decision, const Entry& source) const;

  void pair_weight(Decision& decision);
  void pair_tied_name(Decision& decision) const;
  void pair_average(Decision& decision) const;
  void pair_slot(Decision& decision) const;
  void pair_unassigned_slots() const;
  void pair_slot_by_name(Decision& decision) const;

  Plan& plan_;
  const GraftOptions& options_;
  Counterparts map_;
  Counterparts by_label_;
  ValuesByGlob fills_;
  /// By the name of their variable.
  std::unordered_multimap<std::string_view, const Entry*> source_slots_;
  /// By the name of their variable, and their kind.
  std::map<std::pair<std::string, std::string>, const Entry*> source_averages_;
  /// The sources of each tied group. All count as used, though only one is read.
  std::unordered_multimap<const Decision*, const Entry*> tied_sources_;
};

}  // namespace tensorgraft
