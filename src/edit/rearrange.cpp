#include "edit/rearrange.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/box.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/lookup.h"
#include "checkpoint/naming.h"
#include "checkpoint/partitions.h"
#include "edit/companions.h"
#include "edit/positional_state.h"
#include "tensor/impl.h"

namespace tensorgraft {
namespace {

Concern companion_left_behind() {
  return {{"companion",
           {},
           "these scales, adapters, factors or keys cannot follow the edit of their weights. Give "
           "them edits of their own"},
          {},
          "they fit the edited weights as they are"};
}

Concern rows_of_unknown_order() {
  return {{"partitions",
           {},
           "an edit changes the rows of these, and no graph says how ids lie in their parts"},
          {{{"--partition-strategy div"},
            "they are looked up with partition_strategy=\"div\", or used whole"},
           {{"--partition-strategy mod"},
            "they are looked up with \"mod\", the default of tf.compat.v1.nn.embedding_lookup"}},
          "they are looked up with \"div\", and the command is not convert"};
}

/// Collects the replacements that one edit's rearrangements make, and hands them to the editor.
class ShapeEdit {
 public:
  ShapeEdit(Editor& editor, std::span<const Rearrangement> all, const Rearranger& make, Rows rows)
      : editor_(editor), entries_(editor.entries()), make_(make), rows_(rows) {
    for (const Rearrangement& one : all) {
      for (const std::size_t input : one.inputs) matched_.insert(entries_[input].name);
    }
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      const Entry& entry = entries_[i];
      if (const std::string& leader = leader_of(entry); !leader.empty()) {
        followers_[leader].push_back(i);
      } else if (gives_meaning(entry) && !matched_.contains(entry.name)) {
        companions_[entry.variable].push_back(i);
      }
      if (entry.tie != 0) tied_names_[entry.tie].insert(i);
    }
  }

  void add(const Rearrangement& rearrangement) {
    const Entry& leader = entries_[rearrangement.inputs[0]];
    const std::size_t first_replacement = replacements_.size();
    replace(rearrangement, leader, {});
    const Effect effect = effect_of(rearrangement, replacements_[first_replacement].entries);
    if (effect.changes_values) note_change(rearrangement, effect);
    if (!companions_.empty()) carry_companions(rearrangement, effect);
    if (followers_.empty()) return;
    for (const auto& [kind, inputs] : followers_by_kind(rearrangement))
      follow(rearrangement, inputs);
  }

  void finish() {
    if (PositionalState state(editor_); !state.empty()) {
      for (const auto& [slot, weight] : state.follow(changes_)) {
        const Rearrangement leaders{{weight}, {entries_[weight].name}};
        replace({{slot}, {entries_[slot].name}}, entries_[weight], &leaders);
      }
    }
    std::vector<std::string> untied;
    for (const auto& [tie, names] : untied_) {
      if (!tied_names_[tie].empty() || names.outcomes.size() > 1) untied.push_back(names.first);
    }
    if (!untied.empty()) {
      editor_.note("these are no longer tied, as the edit does not treat all their names alike: " +
                   some_of(untied));
    }
    if (!made_whole_.empty()) {
      editor_.note("these lose their partitions; --repartition makes new ones: " +
                   some_of(made_whole_));
    }
    editor_.substitute(std::move(replacements_));
  }

 private:
  /// What a rearrangement does to its inputs.
  struct Effect {
    /// False for a copy.
    bool changes_values;
    bool stays_one;
    /// The first input is a column of a key-value table, and every output has its rows.
    bool keeps_rows;
    /// Some output differs from the first input only in its number of rows.
    bool cuts_rows;
  };

  Effect effect_of(const Rearrangement& rearrangement, std::span<const Entry> outputs) const {
    const Entry& first = entries_[rearrangement.inputs[0]];
    const Shape& shape = first.tensor.shape();
    Effect effect{
        rearrangement.inputs.size() > 1,
        rearrangement.inputs.size() == 1 && outputs.size() == 1 && outputs[0].name == first.name,
        facts_of(first).length_is_data, false};
    for (const Entry& output : outputs) {
      const Shape& own = output.tensor.shape();
      effect.changes_values |= !is_same(output, first);
      effect.keeps_rows &= facts_of(output).length_is_data && own.at(0) == shape.at(0);
      effect.cuts_rows |= !shape.empty() && own.size() == shape.size() && own[0] != shape[0] &&
                          std::equal(own.begin() + 1, own.end(), shape.begin() + 1);
    }
    return effect;
  }

  void note_change(const Rearrangement& rearrangement, const Effect& effect) {
    for (const std::size_t input : rearrangement.inputs) {
      const Entry& entry = entries_[input];
      changes_.push_back({input, effect.stays_one});
      if (rows_ == Rows::by_id && effect.cuts_rows && has_unknown_order(entry))
        editor_.concerns().raise(rows_of_unknown_order(), entry.name);
      if (gives_meaning(entry) && !editor_.concerns().settle(companion_left_behind(), entry.name) &&
          !matched_.contains(entry.variable))
        editor_.companions_ahead().insert(entry.origin.string());
    }
  }

  /// A companion that serves every output as it is goes to each. How any other would have to change
  /// depends on the library that reads it, so that is left to a rule of its own.
  void carry_companions(const Rearrangement& rearrangement, const Effect& effect) {
    for (const std::size_t input : rearrangement.inputs) {
      const auto found = companions_.find(entries_[input].name);
      if (found == companions_.end()) continue;
      for (const std::size_t position : found->second) {
        const Entry& companion = entries_[position];
        const Relation relation = relation_of(companion);
        const bool serves_all = !effect.changes_values ||
                                (relation == Relation::keys && effect.keeps_rows) ||
                                (relation == Relation::scale && companion.tensor.elements() == 1);
        if (rearrangement.inputs.size() == 1 && serves_all &&
            (effect.stays_one || copy_to_outputs(position, rearrangement)))
          continue;
        if (editor_.companions_ahead().extract(companion.origin.string()).empty())
          editor_.concerns().raise(companion_left_behind(), companion.name);
      }
    }
  }

  /// False when the outputs have names from which those of the companion cannot be made.
  bool copy_to_outputs(std::size_t position, const Rearrangement& leaders) {
    const Entry& companion = entries_[position];
    std::vector<Entry> copies;
    for (const std::string& output : leaders.outputs) {
      Entry& copy = copies.emplace_back(companion);
      if (output == companion.variable) continue;
      const auto name =
          companion_name(companion.name, stem_of(companion, editor_.left_behind()), output);
      if (!name) return false;
      copy.name = *name;
      copy.variable = output;
      copy.tie = 0;
    }
    const std::string successor = copies[0].name;
    replacements_.push_back({position, std::move(copies), successor});
    return true;
  }

  std::vector<Entry> make_outputs(std::span<const Entry> inputs, const Entry& leader) const {
    const auto is_in_mod_order = [](const Entry& entry) { return axis_of(entry, 0).mod_parts > 0; };
    if (rows_ == Rows::as_stored || std::ranges::none_of(inputs, is_in_mod_order))
      return make_(inputs, leader);
    std::vector<Entry> tables;
    for (const Entry& input : inputs) tables.push_back(in_id_order(input));
    std::vector<Entry> outputs = make_(tables, leader);
    const std::int64_t parts = axis_of(inputs[0], 0).mod_parts;
    for (Entry& output : outputs) {
      if (parts > 1 && axis_of(output, 0).has_ids() && output.tensor.shape()[0] >= parts)
        output = in_mod_order(std::move(output), parts);
    }
    return outputs;
  }

  /// Whether the input stays beside the other outputs, as the original of a copy does.
  static bool keeps_input(const Rearrangement& rearrangement, const Entry& input) {
    return rearrangement.outputs.size() > 1 && rearrangement.outputs[0] == input.name;
  }

  /// For each kind of slot, that of each input.
  std::map<std::string, std::vector<std::size_t>> followers_by_kind(
      const Rearrangement& rearrangement) const {
    std::map<std::string, std::vector<std::size_t>> kinds;
    for (const std::size_t input : rearrangement.inputs) {
      const std::string& leader = entries_[input].name;
      const auto found = followers_.find(leader);
      if (found == followers_.end()) continue;
      for (const std::size_t position : found->second) {
        const Entry& follower = entries_[position];
        const std::string& stem = stem_of(follower, editor_.left_behind());
        kinds[companion_name(follower.name, stem, "").value_or(follower.name)].push_back(position);
      }
    }
    return kinds;
  }

  void follow(const Rearrangement& leaders, const std::vector<std::size_t>& inputs) {
    const Entry& leader = entries_[leaders.inputs[0]];
    const Entry& first = entries_[inputs[0]];
    if (inputs.size() != leaders.inputs.size()) {
      throw invalid_argument("{} cannot follow: not every part of {} has such a slot. {}",
                             in_quotes(first.name), in_quotes(leaders.outputs[0]),
                             hint_to_drop_slots);
    }
    const std::string& stem = stem_of(first, editor_.left_behind());
    Rearrangement own{inputs, {}};
    for (const std::string& output : leaders.outputs) {
      const std::optional<std::string> name =
          output == leader.name ? first.name : companion_name(first.name, stem, output);
      if (!name && leaders.outputs.size() > 1) {
        throw invalid_argument("{} cannot follow {}, as it is not named after it. {}",
                               in_quotes(first.name), in_quotes(leader.name), hint_to_drop_slots);
      }
      own.outputs.push_back(name.value_or(first.name));
    }
    replace(own, leader, &leaders);
  }

  /// A slot that is a single number, such as a count of steps, serves every output.
  std::vector<Entry> make(const Rearrangement& own, const Entry& leader,
                          const Rearrangement* leaders) const {
    if (leaders == nullptr && own.inputs.size() == 1) return make_outputs({&leader, 1}, leader);
    std::vector<Entry> inputs;
    for (std::size_t i = 0; i < own.inputs.size(); ++i) {
      const Tensor& tensor = inputs.emplace_back(entries_[own.inputs[i]]).tensor;
      if (leaders == nullptr || tensor.shape() == entries_[leaders->inputs[i]].tensor.shape())
        continue;
      if (tensor.shape().empty()) return {own.outputs.size(), inputs[0]};
      throw invalid_argument("this slot cannot follow {}, as it has another shape, {}. {}",
                             in_quotes(leader.name), to_string(tensor.shape()), hint_to_drop_slots);
    }
    return make_outputs(inputs, leader);
  }

  void replace(const Rearrangement& own, const Entry& leader, const Rearrangement* leaders) {
    const Entry& first = entries_[own.inputs[0]];
    std::vector<Entry> outputs =
        within_tensor(first.name, [&] { return make(own, leader, leaders); });
    const std::uint32_t tie = new_ties(own);
    for (std::size_t i = keeps_input(own, first) && is_same(outputs[0], first) ? 1 : 0;
         i < outputs.size(); ++i) {
      Entry& output = outputs[i];
      if (output.name != own.outputs[i]) {
        output.name = own.outputs[i];
        forget_label(output);
        if (leaders == nullptr && output.role != Role::slot) detach(output);
      }
      output.tie = tie == 0 ? 0 : tie + static_cast<std::uint32_t>(i);
      if (leaders != nullptr && !output.variable.empty()) output.variable = leaders->outputs[i];
    }
    if (outputs.empty() || outputs[0].tie != first.tie) note_untying(own, tie);
    if (leaders == nullptr && first.partitions.size() > 1 && !outputs.empty() &&
        outputs.back().partitions.empty()) {
      made_whole_.push_back(first.name);
    }
    replacements_.push_back({own.inputs[0], std::move(outputs), own.outputs[0]});
    for (const std::size_t input : std::span(own.inputs).subspan(1))
      replacements_.push_back({input, {}, own.outputs[0]});
  }

  static bool is_same(const Entry& made, const Entry& entry) {
    return &made.tensor.impl() == &entry.tensor.impl();
  }

  /// The tie of the first output. Each further output has the next number. Rearrangements of the
  /// same tied inputs get the same.
  std::uint32_t new_ties(const Rearrangement& own) {
    std::vector<std::uint32_t> ties;
    for (const std::size_t input : own.inputs) {
      if (entries_[input].tie == 0) return 0;
      ties.push_back(entries_[input].tie);
    }
    const auto [known, is_new] = new_ties_.emplace(std::move(ties), last_tie_ + 1);
    if (is_new) last_tie_ += static_cast<std::uint32_t>(own.outputs.size());
    return known->second;
  }

  void note_untying(const Rearrangement& own, std::uint32_t new_tie) {
    for (const std::size_t input : own.inputs) {
      const Entry& entry = entries_[input];
      if (entry.tie == 0) continue;
      Untied& untied = untied_.try_emplace(entry.tie, Untied{entry.name}).first->second;
      untied.outcomes.emplace(new_tie, new_tie == 0 ? input : 0);
      tied_names_[entry.tie].erase(input);
    }
  }

  struct Untied {
    std::string first;
    /// The names of a tie stay one tensor if they have one outcome.
    std::set<std::pair<std::uint32_t, std::size_t>> outcomes{};
  };

  Editor& editor_;
  std::span<const Entry> entries_;
  const Rearranger& make_;
  Rows rows_;
  std::unordered_map<std::string, std::vector<std::size_t>> followers_;
  /// The other companions of each weight, less those that the edit matches itself.
  std::unordered_map<std::string, std::vector<std::size_t>> companions_;
  std::unordered_set<std::string_view> matched_;
  std::vector<PositionalState::Change> changes_;
  /// The positions of each tie that no rearrangement has changed.
  std::map<std::uint32_t, std::set<std::size_t>> tied_names_;
  std::uint32_t last_tie_ = editor_.last_tie();
  std::map<std::vector<std::uint32_t>, std::uint32_t> new_ties_;
  std::map<std::uint32_t, Untied> untied_;
  std::vector<std::string> made_whole_;
  std::vector<Editor::Replacement> replacements_;
};

}  // namespace

std::vector<std::size_t> matched_entries(const Editor& editor, Pattern& pattern) {
  const std::span<const Entry> entries = editor.entries();
  std::vector<std::size_t> matched;
  bool has_followers = false;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (!pattern.matches(entries[i].name) || is_bookkeeping(entries[i])) continue;
    matched.push_back(i);
    has_followers = has_followers || !leader_of(entries[i]).empty();
  }
  editor.require_match(matched.size(), pattern.example());
  if (!has_followers) return matched;
  std::unordered_set<std::string_view> names;
  for (const std::size_t i : matched) names.insert(entries[i].name);
  names.erase("");
  std::erase_if(matched, [&](std::size_t i) { return names.contains(leader_of(entries[i])); });
  return matched;
}

void rearrange(Editor& editor, std::span<const Rearrangement> all, const Rearranger& make,
               Rows rows) {
  ShapeEdit edit(editor, all, make, rows);
  for (const Rearrangement& rearrangement : all) edit.add(rearrangement);
  edit.finish();
}

void require_no_scales(const Tensor& tensor) {
  if (!tensor.impl().has_scales()) return;
  throw unimplemented(
      "it is quantized, and its scales would not follow. Put --dequantize DTYPE before this edit");
}

std::size_t parse_axis(std::string_view text, std::size_t rank) {
  text = trimmed(text);
  const bool from_end = text.starts_with('-');
  const std::optional<std::uint64_t> number = parse_unsigned(text.substr(from_end ? 1 : 0));
  if (!number)
    throw invalid_argument("{} is no axis. Give a number, such as 0 or -1", in_quotes(text));
  const std::uint64_t axis = from_end ? rank - *number : *number;
  if (axis >= rank || *number > rank) {
    throw invalid_argument("there is no axis {} in a tensor of rank {}", text, rank);
  }
  return axis;
}

std::int64_t parse_count(std::string_view text, std::string_view what) {
  const std::uint64_t count = parse_unsigned(trimmed(text)).value_or(0);
  if (count == 0 || count > limits::tensor_bytes)
    throw invalid_argument("{} is no number of {}", in_quotes(text), what);
  return static_cast<std::int64_t>(count);
}

Shape in_groups(Shape shape, std::size_t axis, std::int64_t groups, std::string_view what) {
  if (shape[axis] % groups != 0) {
    throw invalid_argument("axis {} of shape {} does not divide into {} {}", axis, to_string(shape),
                           groups, what);
  }
  shape[axis] /= groups;
  shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), groups);
  return shape;
}

}  // namespace tensorgraft
