#include "port/saved_form.h"

#include <algorithm>

#include "match/inference.h"
#include "match/rules/rules_text.h"

namespace tensorgraft::porting {

void serve_saved_form(Port& port, const Checkpoint& live, const SavedForm& saved) {
  const std::span<const Entry> entries = saved.weights.entries();
  const auto only_saved = std::ranges::find_if(
      entries, [&](const Entry& entry) { return live.find(entry.name) == nullptr; });
  if (only_saved == entries.end()) return;

  const matching::Model source(saved.weights);
  const matching::Model target(live);
  matching::Links links;
  // Tensors that are joined or cut are known by their values.
  if (saved.live_names.size() < entries.size()) {
    std::vector<std::string> notes;
    links = matching::infer_links(source, target, {}, notes);
    for (const matching::Link& link : links) link.mark_taken(false);
    std::erase_if(links, [&](const matching::Link& link) {
      return !link.is_sure() || saved.live_names.contains(link.sources[0]->entry->name);
    });
    for (const matching::Link& link : links) link.mark_taken(true);
  }
  for (const auto& [saved_name, live_name] : saved.live_names) {
    matching::Weight* from = source.weight_of(saved.weights.at(saved_name));
    matching::Weight* to = target.weight_of(live.at(live_name));
    if (from != nullptr && to != nullptr && to->is_free()) add(links, from, to, {});
  }
  std::string text =
      "\n" + matching::comment("The reference's library saves it in another form than it runs.") +
      matching::line_of({"if", {only_saved->name}}) + "\n";
  for (const matching::Rule& rule : matching::rules_for(source, target, links).sure) {
    text += "  " + matching::line_of(rule.edit) + "\n";
    ++port.rule_count;
  }
  port.rules = text + "end\n" + port.rules;
}

}  // namespace tensorgraft::porting
