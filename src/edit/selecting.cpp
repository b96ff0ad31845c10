// The edits that choose tensors by a glob, to keep, drop or cast them.

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "checkpoint/lineage.h"
#include "checkpoint/lookup.h"
#include "checkpoint/naming.h"
#include "checkpoint/scales.h"
#include "edit/verbs.h"

namespace tensorgraft::edits {

namespace {

/// Globs by the text before their first wildcard, since there may be one for each of many tensors.
class GlobIndex {
 public:
  explicit GlobIndex(std::span<const std::string> globs) {
    for (const std::string& glob : globs) {
      const std::string_view start = std::string_view(glob).substr(0, glob.find_first_of("*?"));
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

/// Leaves out the metadata and the other values that no glob matches, and adds to `matched` the
/// globs that match one.
void keep_other_values(Editor& editor, std::span<const std::string> globs,
                       std::set<std::string>& matched) {
  std::vector<std::string> left_out;
  std::erase_if(editor.traits().metadata, [&](const auto& item) {
    const std::string* glob = first_match(globs, item.first);
    if (glob != nullptr) matched.insert(*glob);
    if (glob != nullptr || describes_tensors(item.first)) return false;
    left_out.push_back(item.first);
    return true;
  });
  if (!left_out.empty()) editor.note("--keep leaves out the metadata " + some_of(left_out));
  editor.change_extras(
      [&](const Extras& extras) { return extras.kept(editor.entries(), globs, matched); });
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
  const auto require_match = [&](const std::string& glob) {
    if (matched.contains(glob)) return;
    throw not_found("{} matches no tensor", shell_word(glob)).with_hint(editor.hint_for(glob));
  };
  if (matched.empty()) require_match(globs[0]);
  const std::unordered_set<std::string> companions = companions_of_kept(editor.entries(), index);
  editor.drop([&](const Entry& entry) {
    return index.matches(entry).empty() && !companions.contains(entry.name);
  });
  keep_other_values(editor, globs, matched);
  std::ranges::for_each(globs, require_match);
}

void drop(const EditCall& call) {
  const std::string& glob = call.arguments[0];
  const auto matches = [&](const Entry& entry) { return glob_matches(glob, entry); };
  call.editor.require_match(call.editor.drop(matches, Editor::Companions::follow), glob);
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
  if (matched > 0) return;
  if (!bare) throw not_found("it matches no floating tensor").with_hint(call.editor.hint_for(glob));
  call.editor.traits().notes.emplace_back("--cast found no floating weights");
}

}  // namespace tensorgraft::edits
