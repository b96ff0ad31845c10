#include "port/search/chooser.h"

#include <algorithm>

#include "match/model/numbered.h"

namespace tensorgraft::porting {

std::size_t Chooser::choose(const Site& site, std::uint64_t form, Topic topic,
                            std::shared_ptr<const std::vector<Option>> options,
                            std::uint64_t variant) {
  const DecisionKey key{&site, topic};
  const std::uint64_t question =
      matching::mixed(matching::mixed(form, static_cast<int>(topic)), variant);
  const auto position_of = [&](const auto& labels, const auto& wanted) {
    const auto label = labels.find(wanted);
    if (label == labels.end()) return options->size();
    return static_cast<std::size_t>(std::ranges::find(*options, label->second, &Option::label) -
                                    options->begin());
  };
  std::size_t taken = position_of(deviations_, key);
  // Code that adds one to the weights of its norms does so whatever their size.
  const std::uint64_t kind =
      topic == Topic::offset ? static_cast<std::uint64_t>(site.kind) : question;
  if (taken < options->size()) {
    precedents_[question] = (*options)[taken].label;
    precedents_.try_emplace(kind, precedents_[question]);
  }
  if (taken == options->size()) taken = position_of(precedents_, question);
  if (taken == options->size()) taken = position_of(precedents_, kind);
  if (taken == options->size()) taken = 0;
  decisions.push_back({key, std::move(options), taken});
  return taken;
}

}  // namespace tensorgraft::porting
