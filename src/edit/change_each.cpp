// Edits of shapes that keep names, and the tied names that must follow them.

#include <algorithm>
#include <set>

#include "checkpoint/facts.h"
#include "checkpoint/naming.h"
#include "checkpoint/settings.h"
#include "edit/rearrange.h"

namespace tensorgraft {
namespace {

/// Adds the tied names that cannot go their own way: those that are not stored, and an output layer
/// that the config ties to its table.
std::vector<std::size_t> with_bound_names(Editor& editor, std::vector<std::size_t> positions) {
  const SettingsPtr& settings = editor.traits().settings;
  const bool config_ties = settings && settings->tied_embeddings != false;
  std::set<std::uint32_t> ties;
  for (const std::size_t position : positions) ties.insert(editor.entries()[position].tie);
  ties.erase(0);
  // A format without aliases may store a tied output layer as a copy.
  const auto is_table = [&](std::size_t position) {
    const Entry& entry = editor.entries()[position];
    return entry.tie == 0 && entry.tensor.shape().size() == 2 &&
           axis_of(entry, 0).kind == Axis::Kind::tokens && !names_output_layer(entry.name);
  };
  if (settings && settings->tied_embeddings == true && std::ranges::any_of(positions, is_table)) {
    for (std::size_t i = 0; i < editor.entries().size(); ++i) {
      const Entry& entry = editor.entries()[i];
      if (entry.tie == 0 && names_output_layer(entry.name) && std::ranges::count(positions, i) == 0)
        positions.push_back(i);
    }
  }
  const std::set<std::size_t> matched(positions.begin(),
                                      ties.empty() ? positions.begin() : positions.end());
  for (std::size_t i = 0; !ties.empty() && i < editor.entries().size(); ++i) {
    const Entry& entry = editor.entries()[i];
    const bool is_bound = entry.implied ||
                          (config_ties && axis_of(entry, 0).kind == Axis::Kind::tokens) ||
                          (config_ties && names_output_layer(entry.name));
    if (is_bound && ties.contains(entry.tie) && !matched.contains(i)) positions.push_back(i);
  }
  return positions;
}

}  // namespace

void change_each(Editor& editor, std::vector<std::size_t> positions, const EntryChange& change,
                 Rows rows) {
  std::vector<Rearrangement> all;
  for (const std::size_t position : with_bound_names(editor, std::move(positions))) {
    all.push_back({{position}, {editor.entries()[position].name}});
  }
  rearrange(
      editor, all,
      [&](std::span<const Entry> inputs, const Entry& leader) {
        require_no_scales(inputs[0].tensor);
        std::vector<Entry> outputs;
        outputs.push_back(change(inputs[0], leader));
        return outputs;
      },
      rows);
}

void change_each(Editor& editor, std::string_view pattern, const EntryChange& change, Rows rows) {
  Pattern parsed(pattern);
  change_each(editor, matched_entries(editor, parsed), change, rows);
}

}  // namespace tensorgraft
