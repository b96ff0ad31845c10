#include "match/rules/choices.h"

#include <algorithm>
#include <map>

namespace tensorgraft::matching {
namespace {

/// The tasks that make the targets of each two sibling layers trade places.
std::vector<Task> swaps_of(const std::vector<const Weight*>& targets, const Rewriter& names) {
  std::vector<Task> tasks;
  std::map<std::pair<std::string_view, Leaf>, const Weight*> siblings;
  for (const Weight* target : targets) {
    const std::string_view path = target->layer->path;
    const auto [other, is_new] =
        siblings.try_emplace({path.substr(0, leaf_start(path)), target->leaf}, target);
    if (is_new) continue;
    for (const auto& [from, to] :
         {std::pair(target, other->second), std::pair(other->second, target)})
      tasks.push_back({renaming, {names.find(from->entry->name).value_or(0)}, {to->entry->name}});
  }
  return tasks;
}

}  // namespace

ChoiceWriter::ChoiceWriter(const Links& links) {
  for (const Link& link : links) {
    if (!link.is_sure()) continue;
    for (const Question& question : link.transform->questions) {
      const std::size_t at =
          std::ranges::find(choices, question.text, &MatchChoice::question) - choices.begin();
      if (at == choices.size()) choices.push_back({{}, question.text});
      uses_.resize(choices.size());
      for (const Weight* target : link.targets) choices[at].targets.push_back(target->entry->name);
      std::vector<MatchChoice::Option>& options = choices[at].options;
      for (const Alternative& layout : question.alternatives) {
        const std::size_t option =
            std::ranges::find(options, layout.when, &MatchChoice::Option::when) - options.begin();
        if (option == options.size()) options.push_back({layout.when});
        uses_[at].resize(options.size());
        uses_[at][option].emplace_back(&link, &layout);
      }
    }
  }
}

void ChoiceWriter::write_edits(Rewriter& names, bool first) {
  for (std::size_t choice = 0; choice < choices.size(); ++choice) {
    for (std::size_t option = 0; option < uses_[choice].size(); ++option) {
      std::vector<Task> tasks;
      std::vector<const Weight*> swapped;
      for (const auto& [link, layout] : uses_[choice][option]) {
        if (layout->is_for_sources != first) continue;
        const std::vector<Weight*>& weights = first ? link->sources : link->targets;
        if (layout->swaps) swapped.push_back(weights[0]);
        for (std::size_t i = 0; i < layout->steps.size(); ++i) {
          const std::optional<std::size_t> id = names.find(weights[i]->entry->name);
          if (id && !layout->steps[i].empty()) tasks.push_back({layout->steps[i][0].lines, {*id}});
        }
      }
      names.perform(swapped.empty() ? std::move(tasks) : swaps_of(swapped, names));
      MatchChoice::Option& worded = choices[choice].options[option];
      for (Rule& rule : names.take_rules())
        (first ? worded.first : worded.last).push_back(std::move(rule.edit));
    }
  }
}

}  // namespace tensorgraft::matching
