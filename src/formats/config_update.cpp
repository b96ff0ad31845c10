#include "formats/config_update.h"

#include <utility>

#include "base/json_writer.h"

namespace tensorgraft::model_folder {
namespace {

void list_members(const Json& object, const std::string& path, std::vector<ConfigMember>& members) {
  for (const Json& item : object.object()) {
    members.push_back({&item, &object, path + item.key()});
    if (item.type() == Json::Type::object && !contains(item.key(), "quant"))
      list_members(item, path + item.key() + ".", members);
  }
}

void write_updated(const ConfigUpdate& update, const Json& value, JsonWriter& json) {
  if (const auto changed = update.values.find(&value); changed != update.values.end()) {
    json.literal(changed->second);
  } else if (const auto kept_items = update.kept_items.find(&value);
             kept_items != update.kept_items.end()) {
    json.begin_array();
    for (const auto& [number, origin] : kept_items->second)
      write_updated(update, value.array().at(origin), json);
    json.end();
  } else if (value.type() == Json::Type::array) {
    json.begin_array();
    for (const Json& item : value.array()) write_updated(update, item, json);
    json.end();
  } else if (value.type() == Json::Type::object) {
    json.begin_object();
    for (const Json& item : value.object()) {
      if (!update.removed.contains(&item)) write_updated(update, item, json.key(item.key()));
    }
    if (&value == &update.config) {
      for (const auto& [key, text] : update.added) json.key(key).literal(text);
    }
    json.end();
  } else if (value.type() == Json::Type::string) {
    json.string(value.string());
  } else {
    json.literal(value.literal());
  }
}

}  // namespace

ConfigUpdate::ConfigUpdate(const Json& json, const Checkpoint& edited, std::vector<Concern>& raised)
    : config(json),
      checkpoint(edited),
      before(*edited.traits().outline),
      after(edited.all_entries()),
      concerns(raised) {
  list_members(config, "", members);
}

void ConfigUpdate::set(std::string_view keys, const std::string& json) {
  bool is_stated = false;
  for (const ConfigMember& member : members) {
    if (!member.is(keys)) continue;
    values[member.value] = json;
    is_stated |= member.parent == &config;
  }
  if (!is_stated) added[std::string(split(keys, ' ')[0])] = json;
}

void ConfigUpdate::doubt(std::vector<std::string> tensors, std::string message) {
  concerns.push_back({{"config", std::move(tensors), std::move(message)},
                      {},
                      "you will correct config.json, or load the weights without it"});
}

std::optional<std::string> ConfigUpdate::text() const {
  if (values.empty() && kept_items.empty() && removed.empty() && added.empty()) return std::nullopt;
  JsonWriter json(16);
  write_updated(*this, config, json);
  return json.finish();
}

}  // namespace tensorgraft::model_folder
