#include "render/conversion.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "audit/rendering.h"
#include "base/box.h"
#include "base/columns.h"
#include "base/format.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "base/units.h"
#include "checkpoint/lineage.h"
#include "render/problems.h"

namespace tensorgraft {
namespace {

/// Each entry of `before`, with what became of it, or null. One that was split or copied is there
/// several times. A new entry has a null before it.
using EntryPairs = std::vector<std::pair<const Entry*, const Entry*>>;

EntryPairs pair_entries(const Checkpoint& before, const Checkpoint& after) {
  EntryPairs pairs;
  pairs.reserve(before.all_entries().size());
  std::vector<bool> is_used(before.all_entries().size());
  for (const Entry& entry : after.entries()) {
    const Entry* source = before.find(entry.origin);
    pairs.emplace_back(source, &entry);
    if (source != nullptr) is_used[source - before.all_entries().data()] = true;
  }
  std::unordered_map<std::string_view, const Entry*> joined_into;
  for (const Entry& entry : after.entries()) {
    if (!entry.lineage) continue;
    for (const Region& region : entry.lineage->regions)
      joined_into.emplace(region.source.view(), &entry);
  }
  for (const Entry& entry : before.entries()) {
    if (is_used[&entry - before.all_entries().data()]) continue;
    const auto result = joined_into.find(entry.name);
    pairs.emplace_back(&entry, result != joined_into.end() ? result->second : nullptr);
  }
  std::ranges::stable_sort(pairs, {}, &EntryPairs::value_type::first);
  return pairs;
}

std::vector<std::string> lost_in(std::span<const Error> problems) {
  std::vector<std::string> names;
  for (const Error& problem : problems) {
    if (const std::optional<std::string>& tensor = problem.tensor()) names.push_back(*tensor);
  }
  return names;
}

std::string conversion_json(const EntryPairs& pairs, const SaveResult& result, bool dry_run,
                            std::span<const Error> problems) {
  JsonWriter json;
  write_audit(json.begin_object(), {result.checks}, problems.empty());
  json.key("format").string(result.format).key("path").string(result.path);
  json.key("dry_run").boolean(dry_run).key("bytes").integer(result.bytes);
  json.key("files").strings(result.files).key("notes").strings(result.notes);
  if (result.update_lost) json.key("update_lost").literal(formatted("{:.4g}", *result.update_lost));
  std::vector<std::string> dropped;
  json.key("tensors").begin_array();
  for (const auto& [source, entry] : pairs) {
    if (entry == nullptr) {
      dropped.push_back(source->name);
      continue;
    }
    if (source != nullptr && entry->origin != source->name) continue;
    json.begin_object().key("name").string(entry->name).key("source");
    source != nullptr ? json.string(source->name) : json.null();
    json.key("dtype").string(name_of(entry->tensor.dtype()));
    json.key("shape").integers(entry->tensor.shape()).end();
  }
  json.end().key("dropped").strings(dropped).key("lost").strings(lost_in(problems));
  write_problems(json.key("problems").begin_array(), problems);
  return json.end().end().finish();
}

std::string conversion_text(const EntryPairs& pairs, const SaveResult& result, bool dry_run,
                            std::span<const Error> problems, bool colored) {
  Columns changes({{false, Color::yellow}, {}, {}});
  std::map<std::string_view, std::uint64_t> counts{{"lost", lost_in(problems).size()}};
  const auto add = [&](const char* kind, std::string_view name, std::string_view outcome) {
    ++counts[kind];
    if (dry_run) changes.add({kind, printable(name), printable(outcome)});
  };
  for (const auto& [source, entry] : pairs) {
    if (entry == nullptr) {
      add("dropped", source->name, "");
      continue;
    }
    if (source == nullptr) {
      add(is_computed(*entry) ? "computed" : "added", entry->name,
          to_string(entry->tensor.shape()));
      continue;
    }
    if (entry->origin != source->name) {
      add("joined", source->name, "-> " + entry->name);
      continue;
    }
    if (is_computed(*entry)) add("computed", entry->name, "");
    if (entry->name != source->name) add("renamed", source->name, "-> " + entry->name);
    if (entry->tensor.shape() != source->tensor.shape()) {
      add("reshaped", entry->name,
          to_string(source->tensor.shape()) + " -> " + to_string(entry->tensor.shape()));
    }
    if (entry->tensor.dtype() != source->tensor.dtype()) {
      add("cast", entry->name,
          formatted("{} -> {}", name_of(source->tensor.dtype()), name_of(entry->tensor.dtype())));
    }
  }
  std::string damage;
  for (const Error& problem : problems) {
    damage += formatted("{}  {}\n",
                        painted(problem.tensor() ? "lost   " : "damaged", Color::red, colored),
                        problem.what());
  }
  std::vector<std::string> totals;
  for (const char* kind :
       {"renamed", "cast", "dropped", "reshaped", "joined", "computed", "added", "lost"}) {
    if (counts[kind] > 0) totals.push_back(with_commas(counts[kind]) + " " + kind);
  }
  return formatted("{}{}{}{}{}\n{}", damage, changes.render(colored), summary_of(result, dry_run),
                   totals.empty() ? "" : ": ", joined(totals, ", "), update_lost_text(result));
}

}  // namespace

std::string summary_of(const SaveResult& result, bool dry_run) {
  return formatted("{} {} to {} ({}, {})", dry_run ? "Would write" : "Wrote",
                   counted(result.tensors, "tensor"), printable(result.path), result.format,
                   human_bytes(result.bytes));
}

std::string update_lost_text(const SaveResult& result) {
  constexpr double noticeable = 0.1;
  if (!result.update_lost) return "";
  return formatted(
      "Rounding to the weights' dtype lost {:.1f}% of the adapter's update{}\n",
      100 * *result.update_lost,
      *result.update_lost < noticeable ? "" : "; --cast float32 before the merge keeps it");
}

std::string render_conversion(const Checkpoint& before, const Checkpoint& after,
                              const SaveResult& result, bool dry_run, Rendering rendering,
                              std::span<const Error> problems) {
  const EntryPairs pairs = pair_entries(before, after);
  return rendering == Rendering::json ? conversion_json(pairs, result, dry_run, problems)
                                      : conversion_text(pairs, result, dry_run, problems,
                                                        rendering == Rendering::colored_text);
}

}  // namespace tensorgraft
