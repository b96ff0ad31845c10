#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "port/search/option.h"
#include "port/trace/sites.h"

namespace tensorgraft::porting {

/// What a trial decides at a site.
enum class Topic : std::uint8_t {
  pairing,        ///< Which of the reference's sites are its sources.
  transposition,  ///< Whether its matrix is transposed, where the shapes allow both.
  layout,         ///< The order of its outputs.
  inputs,         ///< Whether its weights follow an input whose features come in another order.
  offset,         ///< Whether one is added to a norm's weight, or taken from it.
  horizon,        ///< Whether the trial goes on, though the reference lacks the site's input.
};
using DecisionKey = std::pair<const Site*, Topic>;
/// The labels of the options that a trial takes in place of its own first choice.
using Deviations = std::map<DecisionKey, std::uint64_t>;

struct Decision {
  DecisionKey key;
  std::shared_ptr<const std::vector<Option>> options;
  std::size_t taken;
};

/// Takes the decisions of one trial. A deviation comes first, then the last deviation at a site of
/// the same form, and else the cheapest option. So later blocks learn from the first.
class Chooser {
 public:
  /// `deviations` must outlive the chooser.
  explicit Chooser(const Deviations& deviations) : deviations_(deviations) {}

  /// Returns the index of the option. `form` is equal for the sites that get the same answers, and
  /// `variant` keeps apart the precedents of one form and one topic.
  std::size_t choose(const Site& site, std::uint64_t form, Topic topic,
                     std::shared_ptr<const std::vector<Option>> options, std::uint64_t variant);

  /// All that were taken, in order.
  std::vector<Decision> decisions;

 private:
  const Deviations& deviations_;
  /// The label of the last deviation for each form and topic.
  std::unordered_map<std::uint64_t, std::uint64_t> precedents_;
};

}  // namespace tensorgraft::porting
