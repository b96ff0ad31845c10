#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/outline.h"
#include "codec/json.h"

namespace tensorgraft::model_folder {

/// A value of the config, at any depth.
struct ConfigMember {
  const Json* value;
  const Json* parent;
  std::string path;

  /// `keys` are separated by spaces.
  bool is(std::string_view keys) const { return is_among(value->key(), split(keys, ' ')); }
  bool equals(std::int64_t number) const {
    return value->type() == Json::Type::integer && value->integer() == number;
  }
};

/// The changes that make a folder's config.json true of its edited checkpoint.
struct ConfigUpdate {
  /// The arguments must outlive it, and the checkpoint must have an outline.
  ConfigUpdate(const Json& json, const Checkpoint& edited, std::vector<Concern>& raised);

  /// Gives this JSON to the members with one of these keys, at any depth. If the config itself has
  /// none, it gets the first.
  void set(std::string_view keys, const std::string& json);
  /// For a change that the config cannot express.
  void doubt(std::vector<std::string> tensors, std::string message);
  /// Empty when nothing has changed.
  std::optional<std::string> text() const;

  const Json& config;
  const Checkpoint& checkpoint;
  const Outline& before;
  Outline after;
  std::vector<Concern>& concerns;
  std::vector<ConfigMember> members;

  /// The new values, as JSON.
  std::map<const Json*, std::string> values;
  /// For a list with an item for each layer: the old position of each item, by its new one.
  std::map<const Json*, std::map<std::int64_t, std::int64_t>> kept_items;
  std::set<const Json*> removed;
  /// New members of the config itself, as JSON.
  std::map<std::string, std::string> added;
};

// config_layers.cpp
void update_layers(ConfigUpdate& update);

// config_positions.cpp
void update_positions(ConfigUpdate& update);
void check_rotary_layout(ConfigUpdate& update);

}  // namespace tensorgraft::model_folder
