#include <algorithm>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "codec/json.h"
#include "formats/embedded.h"
#include "formats/expansion.h"
#include "formats/hdf5/hdf5.h"
#include "formats/hdf5/keras/keras.h"
#include "formats/hdf5/original.h"

namespace tensorgraft::hdf5 {
namespace {

void read_unchecked_bytes(const SourcePtr& file) {
  for (const auto& [start, size] : file->unchecked()) {
    for (Cursor rest({file, start, size}); rest.remaining() > 0;)
      rest.take(std::min<std::uint64_t>(rest.remaining(), 1 << 20));
  }
}

Tree tree_of(const Package& package, Damage& damage) {
  Tree all;
  for (const SourcePtr& file : package.weights) {
    Tree own(file, damage);
    bound_expansion(own.entries, file->size());
    // Without values to read, no job would check the CRC of an archive's member.
    if (own.entries.empty()) read_unchecked_bytes(file);
    append_entries(std::move(own.entries), all.entries);
    std::ranges::move(own.others, std::back_inserter(all.others));
    all.ranges.merge(own.ranges);
    // Only the first shard of a layer has its name.
    for (auto& [path, attributes] : own.groups) all.groups[path].merge(attributes);
  }
  return all;
}

/// A config only adds facts, so the weights open without one that cannot be read.
std::shared_ptr<const Json> config_of(const Package& package, const Tree& tree, Traits& traits) {
  const SourcePtr file = package.other("config.json");
  const std::vector<std::string>* text = tree.attribute("", "model_config");
  try {
    if (file) return std::make_shared<const Json>(Json::read_file(*file));
    if (text != nullptr && text->size() == 1)
      return std::make_shared<const Json>(Json::parse(text->front()));
  } catch (const Error& error) {
    if (!is_damage(error) || package.is_archive) throw;
    traits.notes.push_back("the model's config is not read: " + error.cause());
  }
  return nullptr;
}

void note_what_is_not_read(const Tree& tree, Traits& traits) {
  if (!tree.others.empty())
    traits.notes.push_back("left out, as they hold no numbers: " + some_of(tree.others, 10));
  std::vector<std::string> elsewhere;
  for (const Entry& entry : tree.entries) {
    if (!entry.tensor.has_values()) elsewhere.push_back(entry.name);
  }
  if (!elsewhere.empty())
    traits.notes.push_back("the values of these lie in other files, and are not read: " +
                           some_of(elsewhere));
}

FileKind kind_of(const Package& package, const Tree& tree) {
  if (has_layer_names(tree)) return FileKind::keras_2;
  return package.is_archive || has_numbered_variables(tree) ? FileKind::keras_3 : FileKind::plain;
}

std::string description_of(const Package& package, FileKind kind) {
  if (kind == FileKind::plain) return "HDF5";
  if (kind == FileKind::keras_2) return "Keras 2 HDF5";
  return package.is_archive ? "Keras archive" : "Keras weights";
}

/// Adds the stems of the names that Keras 2 has made up for layers, such as `dense` for `dense_3`.
void add_default_names(std::span<const Entry> entries, AutomaticNames& names) {
  for (const Entry& entry : entries) {
    for (const std::string_view segment : split(entry.name, '/')) {
      if (is_keras_default_name(without_serial(segment)))
        names.stems.emplace(without_serial(segment));
    }
  }
}

Contents open_package(const Candidate& located, Damage& damage) {
  const Package package(located, damage);
  Tree tree = tree_of(package, damage);
  const FileKind kind = kind_of(package, tree);
  Traits traits{.format = std::string(kind == FileKind::plain ? plain_format : keras_format),
                .description = description_of(package, kind),
                .path = located.path.text(),
                .separator = '/'};
  const std::shared_ptr<const Json> config = config_of(package, tree, traits);
  KerasLayers layers;
  if (kind == FileKind::keras_2) layers = name_by_lists(tree, damage);
  if (kind == FileKind::keras_3) {
    layers = label_weights(tree, config.get(), package);
    describe_optimizers(tree, config ? frozen_weights(*config, layers) : std::set<std::string>());
  }
  note_what_is_not_read(tree, traits);
  if (config) {
    traits.read_more_facts = [config, layers](std::span<Entry> entries,
                                              std::vector<std::string>& notes) {
      try {
        describe_by_config(*config, layers, entries);
      } catch (const Error& error) {
        if (!is_damage(error) && error.kind() != ErrorKind::limit_exceeded) throw;
        notes.push_back("the model's config does not show its features: " + error.cause());
      }
    };
  }
  const auto original = std::make_shared<OriginalPackage>(tree.entries, package, kind);
  original->ranges = std::move(tree.ranges);
  if (kind == FileKind::keras_2) add_default_names(tree.entries, original->names);
  traits.extras = original;
  return {std::move(tree.entries), std::move(traits)};
}

}  // namespace

FormatReader reader() {
  return {.locate = Package::locate, .open = open_package, .precedence = Precedence::second};
}

}  // namespace tensorgraft::hdf5
