#include <algorithm>
#include <array>
#include <set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/json.h"
#include "formats/expansion.h"
#include "formats/orbax/item.h"
#include "formats/orbax/key_value.h"
#include "formats/orbax/orbax.h"

namespace tensorgraft::orbax {
namespace {

constexpr std::string_view step_metadata_name = "_CHECKPOINT_METADATA";
constexpr std::string_view success_name = "commit_success.txt";
constexpr std::string_view temporary_mark = ".orbax-checkpoint-tmp";

/// Old versions of Orbax wrote no metadata for a step, so it is only a folder of items. A run
/// differs by its numbered folders, and a user's own folder by other files or by marked steps.
bool is_unmarked_step(const Path& folder) {
  std::vector<std::string> names = folder.list();
  std::erase_if(names,
                [](const auto& name) { return name.starts_with('.') || name == success_name; });
  const auto is_foreign = [&](const std::string& name) {
    const Path path = folder.child(name);
    return is_digit(name.back()) || contains(name, temporary_mark) || !path.is_directory() ||
           path.child(step_metadata_name).is_file();
  };
  return std::ranges::none_of(names, is_foreign) &&
         std::ranges::any_of(names, [&](const auto& name) { return is_item(folder.child(name)); });
}

std::optional<Path> locate(const Candidate& candidate) {
  const Path& path = candidate.path;
  if (candidate.type == FileType::directory)
    return is_checkpoint(path) ? std::optional(path) : std::nullopt;
  // Over HTTP a folder may only be known by its files.
  const std::string name = path.name();
  const bool stands_for_folder =
      name == tree_metadata_name || name == step_metadata_name || name == manifest_name ||
      (name == aggregate_name && path.sibling(tree_metadata_name).is_file());
  return candidate.file && stands_for_folder ? std::optional(path.parent()) : std::nullopt;
}

/// What a step says of itself.
struct StepRecord {
  StepRecord(const Path& folder, Damage& damage) {
    is_finished = !contains(folder.absolute().text(), temporary_mark);
    const Path file = folder.child(step_metadata_name);
    if (!file.is_file()) return;
    try {
      const Json root = Json::read_file(*file.open());
      // In an object store, a save goes straight to its final place.
      is_finished &=
          root.find("commit_timestamp_nsecs") != nullptr || folder.child(success_name).is_file();
      const Json* handlers = root.find("item_handlers");
      if (handlers == nullptr || handlers->type() != Json::Type::object) return;
      for (const Json& handler : handlers->object()) {
        const std::string name = handler.type() == Json::Type::string ? handler.string() : "";
        if (is_plain_file_name(handler.key()) && saves_trees(last_segment(name, '.')))
          trees.insert(handler.key());
      }
    } catch (Error& error) {
      if (!is_damage(error)) throw;
      damage.add(error.in_file(file.text()));
    }
  }

  static bool saves_trees(std::string_view handler) {
    constexpr auto handlers = std::to_array<std::string_view>(
        {"StandardCheckpointHandler", "PyTreeCheckpointHandler", "PyTreeHandler"});
    return is_among(handler, handlers);
  }

  bool is_finished;
  /// The items that must be there.
  std::set<std::string> trees;
};

/// A tensor's name starts with that of its item only if several items hold arrays.
Items read_step(const Path& folder, const StepRecord& record, Damage& damage) {
  std::set<std::string> names = record.trees;
  for (const std::string& name : folder.list()) {
    if (!name.starts_with('.') && folder.child(name).is_directory()) names.insert(name);
  }
  std::vector<std::string> trees;
  std::vector<std::string> others;
  for (const std::string& name : names) {
    const Path item = folder.child(name);
    const bool is_tree = (record.trees.contains(name) || is_item(item)) && holds_arrays(item);
    (is_tree ? trees : others).push_back(name);
  }
  if (trees.empty()) throw not_found("no item of this Orbax checkpoint holds arrays");
  Items items;
  for (const std::string& name : trees) {
    try {
      read_item(folder.child(name), trees.size() > 1 ? name : "", record.is_finished, items,
                damage);
    } catch (Error& error) {
      if (!is_damage(error) || trees.size() == 1) throw;
      damage.add(error.in_file(folder.child(name).text()));
    }
  }
  for (std::string& name : others) items.leaves.push_back({std::move(name)});
  return items;
}

Contents open(const Candidate& located, Damage& damage) {
  const Path& folder = located.path;
  damage.note_unchecked_values();
  const StepRecord record(folder, damage);
  Items items;
  if (is_item(folder)) {
    read_item(folder, "", record.is_finished, items, damage);
  } else {
    items = read_step(folder, record, damage);
  }
  if (!record.is_finished) items.notes.emplace_back("Orbax has not marked this save as finished");
  Contents contents{pytree::entries_of(items.leaves),
                    {.format = "orbax",
                     .description = "Orbax checkpoint",
                     .path = folder.text(),
                     .separator = pytree::separator,
                     .notes = std::move(items.notes)}};
  contents.traits.extras = std::make_shared<pytree::OtherLeaves>(items.leaves, contents.entries);
  bound_expansion(contents.entries, items.file_bytes);
  return contents;
}

}  // namespace

FormatReader reader() { return {locate, open}; }

bool is_checkpoint(const Path& folder) {
  return folder.child(step_metadata_name).is_file() || is_item(folder) || is_unmarked_step(folder);
}

}  // namespace tensorgraft::orbax
