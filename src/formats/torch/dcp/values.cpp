#include "formats/torch/dcp/values.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "base/limits.h"
#include "base/names.h"
#include "base/text.h"
#include "formats/torch/dcp/optimizer.h"

namespace tensorgraft::torch {
namespace {

using Containers = std::map<std::string, bool, std::less<>>;

std::string_view deepest_container(const Containers& containers, std::string_view name) {
  std::string_view parent = parent_of(name, separator);
  while (!parent.empty() && !containers.contains(parent)) parent = parent_of(parent, separator);
  return parent;
}

/// Puts values into the deepest container whose name starts theirs.
class Nesting {
 public:
  Nesting(const Containers& containers, pickle::Document& document, std::size_t most_items)
      : containers_(containers), document_(document), most_items_(most_items) {
    nodes_.emplace("", document.node(pickle::Type::dict));
  }

  pickle::Value root() const { return nodes_.at(""); }

  void add(std::string_view name, pickle::Value value) {
    const std::string_view parent = deepest_container(containers_, name);
    const std::string_view key = name.substr(parent.empty() ? 0 : parent.size() + 1);
    const pickle::Value container = node_for(parent);
    if (container.is(pickle::Type::dict))
      return document_.append(container, {document_.text(key), value});
    const std::optional<std::uint64_t> index = parse_unsigned(key);
    if (!index || *index > most_items_)
      throw invalid_argument("{} is a list, which has no item {}", in_quotes(parent),
                             in_quotes(key));
    while (container.items().size() <= *index) document_.append(container, {pickle::Value()});
    container.items()[*index] = value;
  }

 private:
  pickle::Value node_for(std::string_view name) {
    if (const auto known = nodes_.find(name); known != nodes_.end()) return known->second;
    const pickle::Value node =
        document_.node(containers_.find(name)->second ? pickle::Type::list : pickle::Type::dict);
    nodes_.emplace(name, node);
    add(name, node);
    return node;
  }

  const Containers& containers_;
  pickle::Document& document_;
  std::size_t most_items_;
  std::map<std::string, pickle::Value, std::less<>> nodes_;
};

}  // namespace

void DistributedExtras::add_path(pickle::Value path) {
  const std::span<const pickle::Value> keys = path.items();
  if (std::ssize(keys) > limits::nesting)
    throw limit_exceeded("the state dict is nested too deeply");
  std::string name;
  for (std::size_t i = 0; i + 1 < keys.size(); ++i) {
    name = child_of(name, id_text(keys[i]), separator);
    containers_.emplace(name, !keys[i + 1].is_string());
  }
}

pickle::Value DistributedExtras::assemble(std::span<const Entry> entries, Builder& builder,
                                          ValueReader& values) const {
  constexpr std::size_t most_gaps = 1 << 16;
  Nesting nesting(containers_, builder.document(),
                  entries.size() + stored_values.size() + most_gaps);
  for (const Entry& entry : entries) nesting.add(entry.name, builder.tensor(entry, nullptr));
  for (const auto& [name, item] : stored_values) {
    const Archive& archive = values.open(item);
    if (const auto value = builder.copy_from(archive, archive.root)) nesting.add(name, *value);
  }
  return nesting.root();
}

std::string_view DistributedExtras::container_of(std::string_view name) const {
  return deepest_container(containers_, name);
}

pickle::Value DistributedExtras::path_of(std::string_view name, pickle::Document& document) const {
  std::vector<pickle::Value> keys;
  for (std::string_view parent = container_of(name); !parent.empty();
       parent = container_of(parent)) {
    const std::string_view key = name.substr(parent.size() + 1);
    const bool is_list = containers_.find(parent)->second;
    const std::optional<std::uint64_t> index = parse_unsigned(key);
    // An edit may have given a tensor a name that no item of a list can have.
    if (is_list && (!index || std::to_string(*index) != key)) continue;
    keys.push_back(is_list ? pickle::Value::of_integer(static_cast<std::int64_t>(*index))
                           : document.text(key));
    name = parent;
  }
  keys.push_back(document.text(name));
  std::ranges::reverse(keys);
  return document.node(pickle::Type::tuple, keys);
}

std::vector<std::string> DistributedExtras::contents() const {
  std::vector<std::string> names;
  for (const StoredValue& value : stored_values) names.push_back(value.name);
  return UnreadValues(std::move(names)).contents();
}

std::shared_ptr<DistributedExtras> DistributedExtras::renamed(const Renaming& rename) const {
  auto extras = std::make_shared<DistributedExtras>();
  extras->node_of_weights = rename(node_of_weights).value_or("");
  extras->layout = layout;
  for (const auto& [name, item] : stored_values) {
    if (auto kept = rename(name)) extras->stored_values.push_back({std::move(*kept), item});
  }
  for (const auto& [name, is_list] : containers_) {
    if (auto kept = rename(name)) extras->containers_.emplace(std::move(*kept), is_list);
  }
  return extras;
}

ExtrasPtr DistributedExtras::rooted(std::span<const Entry> /*entries*/,
                                    std::string_view node) const {
  return renamed([&](const std::string& name) {
    return std::optional<std::string>(below(name, node, separator));
  });
}

ExtrasPtr DistributedExtras::moved(std::span<const Entry> /*entries*/, std::string_view from,
                                   std::string_view to) const {
  return renamed([&](const std::string& name) -> std::optional<std::string> {
    if (name == from) return to.empty() ? std::nullopt : std::optional<std::string>(to);
    const std::optional<std::string_view> rest = below(name, from, separator);
    return rest ? child_of(to, *rest, separator) : name;
  });
}

ExtrasPtr DistributedExtras::kept(std::span<const Entry> /*entries*/,
                                  std::span<const std::string> globs,
                                  std::set<std::string>& matched) const {
  auto extras = std::make_shared<DistributedExtras>(*this);
  std::erase_if(extras->stored_values, [&](const StoredValue& value) {
    return !keeps_value(globs, value.name, /*has_items=*/true, matched);
  });
  return extras;
}

ExtrasPtr DistributedExtras::without_optimizer() const {
  std::vector<std::string_view> optimizers;
  for (const auto& [name, is_list] : containers_) {
    if (last_segment(name, separator) == "param_groups")
      optimizers.push_back(parent_of(name, separator));
  }
  return renamed([&](const std::string& name) -> std::optional<std::string> {
    if (GroupSetting::parse(name)) return std::nullopt;
    const auto holds = [&](std::string_view optimizer) {
      return below(name, child_of(optimizer, "param_groups", separator), separator) ||
             below(name, child_of(optimizer, "state", separator), separator);
    };
    return std::ranges::any_of(optimizers, holds) ? std::nullopt : std::optional(name);
  });
}

}  // namespace tensorgraft::torch
