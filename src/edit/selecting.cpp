// The edits that choose tensors by a glob, to keep, drop or cast them.

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/errors.h"
#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "checkpoint/lineage.h"
#include "checkpoint/lookup.h"
#include "checkpoint/naming.h"
#include "checkpoint/scales.h"
#include "edit/verbs.h"

namespace tensorgraft::edits {

namespace {

/// Globs by their literal prefix, since there may be one for each of many tensors.
class GlobIndex {
 public:
  explicit GlobIndex(std::span<const std::string> globs) {
    for (const std::string& glob : globs) {
      const std::string_view start = literal_prefix(glob);
      by_start_.emplace(start, &glob);
      lengths_.insert(start.size());
    }
  }

  /// Those that match the entry's name or its label.
  std::vector<const std::string*> matches(const Entry& entry) const {
    std::vector<const std::string*> globs;
    add_matches(entry.name, globs);
    if (!facts_of(entry).label.empty()) add_matches(facts_of(entry).label, globs);
    return globs;
  }

 private:
  void add_matches(std::string_view name, std::vector<const std::string*>& globs) const {
    for (const std::size_t length : lengths_) {
      if (length > name.size()) return;
      for (auto [found, end] = by_start_.equal_range(name.substr(0, length)); found != end;
           ++found) {
        if (glob_matches(*found->second, name)) globs.push_back(found->second);
      }
    }
  }

  std::unordered_multimap<std::string_view, const std::string*> by_start_;
  std::set<std::size_t> lengths_;
};

/// The names of the entries that no glob matches, but that accompany one that is kept.
std::unordered_set<std::string> companions_of_kept(std::span<const Entry> entries,
                                                   const GlobIndex& globs) {
  std::unordered_set<std::string> companions;
  std::unordered_multimap<std::string_view, const Entry*> by_weight;
  for (const Entry& entry : entries) {
    if (!entry.variable.empty()) by_weight.emplace(entry.variable, &entry);
  }
  std::vector<const Entry*> kept;
  for (const Entry& entry : entries) {
    if (by_weight.contains(entry.name) && !globs.matches(entry).empty()) kept.push_back(&entry);
  }
  while (!kept.empty()) {
    const auto [first, last] = by_weight.equal_range(kept.back()->name);
    kept.pop_back();
    for (auto found = first; found != last; ++found) {
      if (companions.insert(found->second->name).second) kept.push_back(found->second);
    }
  }
  return companions;
}

/// Whether a key of a file's metadata tells a library how to read the tensors.
bool describes_tensors(const std::string& key) {
  return key == "format" || key == "tensor_names" || key == "lora_adapter_metadata" ||
         contains(key, "quant");
}

/// Leaves out the metadata and the other values that no glob matches.
void keep_other_values(Editor& editor, std::span<const std::string> globs) {
  std::vector<std::string> left_out;
  std::erase_if(editor.traits().metadata, [&](const auto& item) {
    if (first_match(globs, item.first) != nullptr || describes_tensors(item.first)) return false;
    left_out.push_back(item.first);
    return true;
  });
  if (!left_out.empty()) editor.note("--keep leaves out the metadata " + some_of(left_out));
  std::set<std::string> matched;
  editor.change_extras(
      [&](const Extras& extras) { return extras.kept(editor.entries(), globs, matched); });
}

/// Whether the glob matches an entry in focus that passes `is_eligible`.
bool matches_an_entry(const Editor& editor, std::string_view glob,
                      bool (*is_eligible)(const Entry&) = nullptr) {
  return std::ranges::any_of(editor.entries(), [&](const Entry& entry) {
    return !is_bookkeeping(entry) && (is_eligible == nullptr || is_eligible(entry)) &&
           glob_matches(glob, entry);
  });
}

bool matches_another_value(Editor& editor, std::string_view glob) {
  const Traits& traits = editor.traits();
  std::set<std::string> matched;
  if (traits.extras) traits.extras->kept(editor.entries(), {{std::string(glob)}}, matched);
  return !matched.empty() || std::ranges::any_of(traits.metadata, [&](const auto& item) {
    return glob_matches(glob, item.first);
  });
}

/// Throws not_found unless the edit's glob and each of its alternatives selects a `noun`.
void require_selection(const Editor& editor, std::string_view glob, std::string_view noun,
                       const SelectsAny& selects_any) {
  const std::optional<std::string> part = unmatched_part(glob, selects_any);
  if (!part) return;
  throw not_found("{} matches no {}", *part == glob ? "it" : "its alternative " + shell_word(*part),
                  noun)
      .with_hint(editor.hint_for(*part));
}

Concern cast_apart_from_scale() {
  return {{"cast",
           {},
           "these are quantized, and mean something only together with their scales. After the "
           "cast they would be read as plain weights, or with scales that were not made for them. "
           "To apply the scales, use --dequantize DTYPE. To cast only other tensors, use --cast "
           "GLOB=DTYPE"},
          {},
          "the program that reads the result still applies the scales"};
}

}  // namespace

void keep(const EditCall& call) {
  Editor& editor = call.editor;
  const std::span<const std::string> globs = call.arguments;
  const GlobIndex index(globs);
  std::set<std::string> matched;
  for (const Entry& entry : editor.entries()) {
    if (is_bookkeeping(entry)) continue;
    for (const std::string* glob : index.matches(entry)) matched.insert(*glob);
  }
  const auto require_match = [&](const std::string& glob, const SelectsAny& selects_any) {
    if (const std::optional<std::string> part = unmatched_part(glob, selects_any)) {
      throw not_found("{} matches no tensor", unmatched_text(glob, *part))
          .with_hint(editor.hint_for(*part));
    }
  };
  // Other values alone make no checkpoint.
  if (matched.empty()) require_match(globs[0], [](std::string_view) { return false; });
  const auto selects_any = [&](std::string_view glob) {
    return matched.contains(std::string(glob)) || matches_an_entry(editor, glob) ||
           matches_another_value(editor, glob);
  };
  for (const std::string& glob : globs) require_match(glob, selects_any);
  const std::unordered_set<std::string> companions = companions_of_kept(editor.entries(), index);
  editor.drop([&](const Entry& entry) {
    return index.matches(entry).empty() && !companions.contains(entry.name);
  });
  keep_other_values(editor, globs);
}

void drop(const EditCall& call) {
  const std::string& glob = call.arguments[0];
  require_selection(call.editor, glob, "tensor",
                    [&](std::string_view one) { return matches_an_entry(call.editor, one); });
  call.editor.drop([&](const Entry& entry) { return glob_matches(glob, entry); },
                   Editor::Companions::follow);
}

void drop_optimizer(const EditCall& call) {
  const bool had_values = call.editor.change_extras(&Extras::without_optimizer);
  if (call.editor.drop(is_optimizer_state) == 0 && !had_values) {
    call.editor.traits().notes.emplace_back("--drop-optimizer found no optimizer state");
  }
}

void cast_to(const EditCall& call) {
  const std::string_view argument = call.arguments[0];
  const bool bare = !contains(argument, "=");
  const std::string_view glob = parent_of(argument, '=');
  const DType dtype = parse_dtype(last_segment(argument, '='));
  if (!is_floating(dtype)) {
    throw invalid_argument("casts are between floating dtypes, and {} is none", name_of(dtype));
  }
  if (!bare) {
    require_selection(call.editor, glob, "floating tensor", [&](std::string_view one) {
      return matches_an_entry(call.editor, one,
                              [](const Entry& entry) { return is_floating(entry.tensor.dtype()); });
    });
  }
  std::unordered_set<std::string> scaled;
  for (const std::string_view name : scaled_weights(call.editor.entries())) scaled.emplace(name);
  // bitsandbytes may label its 4-bit codes with any floating dtype.
  std::unordered_set<std::string> packed;
  for (const Entry& entry : call.editor.entries()) {
    if (entry.slot == ".absmax") packed.insert(entry.variable);
  }
  const std::size_t matched = call.editor.change_values([&](Entry& entry) {
    const bool selected = bare ? entry.role == Role::weight && relation_of(entry) != Relation::scale
                               : glob_matches(glob, entry);
    const DType from = entry.tensor.dtype();
    if (!selected || !is_floating(from)) return false;
    const bool has_codes = is_float8(from) || is_float8(dtype) || packed.contains(entry.name);
    if (from != dtype && has_codes && scaled.contains(entry.name))
      call.editor.concerns().raise(cast_apart_from_scale(), entry.name);
    entry = cast(std::move(entry), dtype, call.overflow);
    return true;
  });
  if (matched == 0) call.editor.traits().notes.emplace_back("--cast found no floating weights");
}

}  // namespace tensorgraft::edits
