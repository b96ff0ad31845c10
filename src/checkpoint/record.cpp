#include "checkpoint/record.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "base/errors.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "checkpoint/describe.h"
#include "codec/json.h"

namespace tensorgraft {
namespace {

constexpr std::array role_names{"weight", "slot", "optimizer", "step", "bookkeeping"};
constexpr std::array relation_names{"none",    "slot",   "average", "scale",
                                    "adapter", "factor", "keys"};
constexpr std::array axis_names{"unknown",    "tokens",    "classes",  "ids",
                                "hashed_ids", "intervals", "features", "inputs"};

template <typename Enum>
Enum parse_name(const Json& name, std::span<const char* const> names) {
  const auto found = std::ranges::find(names, name.string());
  if (found == names.end()) throw data_loss("unknown {} {}", name.key(), in_quotes(name.string()));
  return static_cast<Enum>(found - names.begin());
}

std::string text_or_empty(const Json& object, std::string_view key) {
  const Json* member = object.find(key);
  return member != nullptr ? member->string() : "";
}

void write_axis(JsonWriter& json, const Axis& axis) {
  json.begin_object().key("kind").string(axis_names.at(static_cast<std::size_t>(axis.kind)));
  if (axis.mod_parts > 0) json.key("mod_parts").integer(axis.mod_parts);
  if (!axis.features.empty()) {
    json.key("features").begin_array();
    for (const Feature& feature : axis.features) {
      json.begin_object().key("name").string(feature.name).key("variable").string(feature.variable);
      json.key("width").integer(feature.width).key("grows_at_end").boolean(feature.grows_at_end);
      json.key("meets_others").boolean(feature.meets_others).end();
    }
    json.end();
  }
  if (!axis.keys.empty()) {
    json.key("keys").begin_array();
    for (const std::string& key : axis.keys) json.string(key);
    json.end();
  }
  if (axis.unknown_buckets > 0) json.key("unknown_buckets").integer(axis.unknown_buckets);
  if (!axis.input.empty()) json.key("input").string(axis.input);
  json.end();
}

Axis read_axis(const Json& object) {
  Axis axis{parse_name<Axis::Kind>(object.at("kind"), axis_names)};
  if (const Json* parts = object.find("mod_parts")) axis.mod_parts = parts->integer();
  if (const Json* features = object.find("features")) {
    for (const Json& item : features->array()) {
      axis.features.push_back({item.at("name").string(), item.at("variable").string(),
                               item.at("width").integer(), item.at("grows_at_end").boolean(),
                               item.at("meets_others").boolean()});
    }
  }
  if (const Json* keys = object.find("keys")) {
    for (const Json& key : keys->array()) axis.keys.push_back(key.string());
  }
  if (const Json* count = object.find("unknown_buckets")) axis.unknown_buckets = count->integer();
  axis.input = text_or_empty(object, "input");
  return axis;
}

void write_object(JsonWriter& json, const Facts& facts) {
  json.key("facts").begin_object();
  if (!facts.label.empty()) json.key("label").string(facts.label);
  if (!facts.place.empty()) json.key("place").string(facts.place);
  if (facts.relation != Relation::none)
    json.key("relation").string(relation_names.at(static_cast<std::size_t>(facts.relation)));
  if (facts.length_is_data) json.key("length_is_data").boolean(true);
  if (facts.is_piece) json.key("is_piece").boolean(true);
  if (facts.is_literal) json.key("is_literal").boolean(true);
  if (facts.may_be_literal) json.key("may_be_literal").boolean(true);
  if (facts.is_derived) json.key("is_derived").boolean(true);
  if (!facts.input.empty()) json.key("input").string(facts.input);
  if (!facts.layer_settings.empty()) json.key("layer_settings").string(facts.layer_settings);
  if (facts.scales_others) json.key("scales_others").boolean(true);
  if (facts.has_folded_norm) json.key("has_folded_norm").boolean(true);
  if (!facts.axes.empty()) {
    json.key("axes").begin_array();
    for (const Axis& axis : facts.axes) write_axis(json, axis);
    json.end();
  }
  if (facts.initial_value) json.key("initial_value").real(*facts.initial_value);
  if (const std::optional<FtrlSettings>& ftrl = facts.ftrl) {
    json.key("ftrl").begin_object().key("rate").real(ftrl->rate).key("l1").real(ftrl->l1);
    json.key("l2").real(ftrl->l2).key("power").real(ftrl->power).end();
  }
  json.end();
}

Facts read_object(const Json& object) {
  Facts facts{text_or_empty(object, "label"), text_or_empty(object, "place")};
  if (const Json* name = object.find("relation"))
    facts.relation = parse_name<Relation>(*name, relation_names);
  facts.length_is_data = object.is_set("length_is_data");
  facts.is_piece = object.is_set("is_piece");
  facts.is_literal = object.is_set("is_literal");
  facts.may_be_literal = object.is_set("may_be_literal");
  facts.is_derived = object.is_set("is_derived");
  facts.input = text_or_empty(object, "input");
  facts.layer_settings = text_or_empty(object, "layer_settings");
  facts.scales_others = object.is_set("scales_others");
  facts.has_folded_norm = object.is_set("has_folded_norm");
  if (const Json* axes = object.find("axes")) {
    for (const Json& axis : axes->array()) facts.axes.push_back(read_axis(axis));
  }
  if (const Json* value = object.find("initial_value")) facts.initial_value = value->real();
  if (const Json* ftrl = object.find("ftrl")) {
    facts.ftrl = {ftrl->at("rate").real(), ftrl->at("l1").real(), ftrl->at("l2").real(),
                  ftrl->at("power").real()};
  }
  return facts;
}

/// Features name other tensors by their origins, which an output does not have. The others belong
/// to one run's graph.
Entry without_graph_details(Entry entry) {
  if (!entry.facts) return entry;
  change_facts(entry, [](Facts& facts) {
    for (Axis& axis : facts.axes)
      axis = axis.features.empty() ? Axis{axis.kind, axis.mod_parts} : Axis();
    facts.input.clear();
    facts.layer_settings.clear();
    facts.scales_others = false;
    facts.is_table.reset();
    facts.initial_value.reset();
    facts.ftrl.reset();
    facts.own_settings.reset();
  });
  return entry;
}

bool have_same_facts(const Entry& a, const Entry& b) {
  return a.role == b.role && a.variable == b.variable && (a.variable.empty() || a.slot == b.slot) &&
         facts_of(a) == facts_of(b);
}

}  // namespace

std::string_view name_of(Role role) { return role_names.at(static_cast<std::size_t>(role)); }

void write_facts(JsonWriter& json, const Entry& entry) {
  json.key("role").string(name_of(entry.role));
  if (!entry.variable.empty())
    json.key("variable").string(entry.variable).key("slot").string(entry.slot);
  if (entry.facts) write_object(json, *entry.facts);
}

StatedFacts::StatedFacts(const Json& item)
    : role_(parse_name<Role>(item.at("role"), role_names)),
      variable_(text_or_empty(item, "variable")),
      slot_(text_or_empty(item, "slot")) {
  if (const Json* object = item.find("facts"))
    facts_ = std::make_shared<const Facts>(read_object(*object));
}

void StatedFacts::apply_to(Entry& entry) const {
  if (!facts_ && role_ == Role::weight && entry.role == Role::weight) return;
  entry.role = role_;
  entry.variable = variable_;
  entry.slot = slot_;
  change_facts(entry, [&](Facts& facts) {
    facts = facts_ ? *facts_ : Facts();
    facts.axes.resize(entry.tensor.shape().size());
  });
}

std::string record_of(std::span<const Entry> entries, const Settings* settings,
                      const Amendment& amend) {
  const auto is_plain = [](const Entry& entry) {
    return entry.role == Role::weight && !entry.facts;
  };
  if (!amend && std::ranges::all_of(entries, is_plain)) return {};
  std::vector<Entry> reopened;
  reopened.reserve(entries.size());
  for (const Entry& entry : entries) reopened.push_back({entry.name, entry.tensor});
  describe(reopened, settings);
  if (amend) amend(reopened);
  bool is_needed = false;

  JsonWriter json(0);
  json.begin_object().key("version").integer(spec_version).key("tensors").begin_array();
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (have_same_facts(entries[i], reopened[i])) continue;
    const Entry entry = without_graph_details(entries[i]);
    const Facts& facts = facts_of(entry);
    if (have_same_facts(entry, reopened[i]) ||
        !is_utf8(entry.name + entry.variable + entry.slot + facts.label + facts.place))
      continue;
    is_needed = true;
    json.begin_object().key("name").string(entry.name).key("shape").integers(entry.tensor.shape());
    write_facts(json, entry);
    if (!entry.facts && reopened[i].facts) write_object(json, {});
    json.end();
  }
  return is_needed ? json.end().end().finish() : "";
}

Amendment read_record(std::string_view record) {
  using Items = std::unordered_map<std::string, std::pair<Shape, StatedFacts>>;
  const auto items = std::make_shared<Items>();
  // The version comes first. The record of a later release may have words that this one lacks.
  bool is_known = true;
  Json::parse(record, [&](const Json& item, const Json&, std::size_t depth) {
    if (depth == 1 && item.key() == "version") is_known = item.integer() == spec_version;
    if (depth == 2 && is_known)
      items->try_emplace(item.at("name").string(), item.at("shape").integers(), item);
    return depth == 2;
  });
  return [items](std::span<Entry> entries) {
    std::unordered_set<std::string_view> names;
    for (const Entry& entry : entries) names.insert(entry.name);
    for (Entry& entry : entries) {
      const auto item = items->find(entry.name);
      if (item == items->end() || item->second.first != entry.tensor.shape()) continue;
      item->second.second.apply_to(entry);
      if (!names.contains(entry.variable)) entry.variable.clear();
    }
  };
}

}  // namespace tensorgraft
