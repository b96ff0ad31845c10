#include "formats/tensorflow/graph_index.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "formats/tensorflow/protos.h"

namespace tensorgraft::tensorflow {
namespace {

constexpr int most_passing_ops = 64;

bool is_token_lookup(const Graph::Node& node) { return node.op.starts_with("LookupTableFind"); }

/// Unknown tokens go to buckets after the known ones, or else get the lookup's default value.
std::optional<std::int64_t> unknown_id_of(const Graph::Node& lookup, const Axis& axis) {
  const std::int64_t known = std::ssize(axis.keys);
  if (axis.unknown_buckets > 0)
    return axis.unknown_buckets == 1 ? std::optional(known) : std::nullopt;
  const double id = constant_of(lookup.input(2)).value_or(-1);
  return id >= 0 && id < static_cast<double>(known) ? std::optional(static_cast<std::int64_t>(id))
                                                    : std::nullopt;
}

}  // namespace

bool is_passing_op(std::string_view op) {
  constexpr auto ops = std::to_array<std::string_view>(
      {"Identity", "ReadVariableOp", "Cast", "Enter", "RefEnter", "Switch", "RefSwitch"});
  return is_among(op, ops);
}

std::string input_name_of(const Graph::Node* node) {
  const Graph::Node* fed =
      find_upstream(node, [](const Graph::Node& one) { return one.op == "Placeholder"; });
  return fed != nullptr && !contains(fed->name, "Placeholder") ? fed->name : "";
}

GraphIndex::GraphIndex(const Graph& graph, std::span<Entry> entries) {
  for (Entry& entry : entries) variables_.emplace(entry.name, &entry);
  for (const Graph::Node& node : graph.nodes()) {
    if (node.op == "LookupTableImportV2" || node.op == "InitializeTableV2")
      initializers_.emplace(node.input(0), &node);
  }
}

Entry* GraphIndex::variable_at(const Graph::Node* node) const {
  bool joins_parts = false;
  for (int step = 0; node != nullptr && step < most_passing_ops; ++step, node = node->input(0)) {
    if (is_variable_op(node->op)) {
      auto found = variables_.find(node->name);
      if (found == variables_.end()) found = variables_.find(without_part_segments(node->name));
      const bool is_saved =
          found != variables_.end() && (!joins_parts || found->first != node->name);
      return is_saved ? found->second : nullptr;
    }
    joins_parts |= node->op == "ConcatV2";
    if (node->op != "ConcatV2" && !is_passing_op(node->op)) break;
  }
  return nullptr;
}

Axis GraphIndex::ids_at(const Graph::Node* node, std::int64_t count, std::int64_t parts) const {
  Axis axis{.kind = Axis::Kind::ids, .input = input_name_of(node)};
  // A vocabulary hashes its unknown tokens too, but into fewer buckets than there are ids.
  const auto rows = static_cast<double>(count);
  const auto hashes = [&](const Graph::Node& one) {
    if (one.op == "SparseCrossHashed") return true;
    if (one.op == "FloorMod") return constant_of(one.input(1)) == rows && count > parts;
    return (contains(one.op, "Hash") || one.op == "SparseCross") &&
           (one.number == rows || one.number == rows - 1);
  };
  const auto is_bucketize = [](const Graph::Node& one) { return one.op == "Bucketize"; };
  const auto hashes_unknown = [&](const Graph::Node& one) {
    return contains(one.op, "HashBucket") && one.number > 0.0 && one.number < rows;
  };
  const Graph::Node* lookup = find_upstream(node, is_token_lookup);
  if (const Graph::Node* unknown =
          lookup != nullptr ? find_upstream(node, hashes_unknown) : nullptr)
    axis.unknown_buckets = static_cast<std::int64_t>(unknown->number.value_or(0));
  if (axis.unknown_buckets == 0 && find_upstream(node, hashes) != nullptr) {
    axis.kind = Axis::Kind::hashed_ids;
  } else if (lookup != nullptr) {
    axis.keys = tokens_of(*lookup);
  } else if (const Graph::Node* buckets = find_upstream(node, is_bucketize)) {
    axis.kind = Axis::Kind::intervals;
    axis.keys = intervals_between(buckets->boundaries);
  }
  if (std::ssize(axis.keys) + axis.unknown_buckets != count) axis.keys.clear();
  if (lookup != nullptr && !axis.keys.empty())
    axis.lookup = {
        .first = 0, .count = std::ssize(axis.keys), .unknown_id = unknown_id_of(*lookup, axis)};
  return axis;
}

bool GraphIndex::gives_plain_ids(const Graph::Node* node) {
  return find_upstream(node, [](const Graph::Node& one) {
           return is_token_lookup(one) || one.op == "Bucketize" || one.op == "FloorMod" ||
                  contains(one.op, "Hash") || one.op == "SparseCross";
         }) == nullptr;
}

/// In the order of their ids. Empty unless those count up from 0.
std::vector<std::string> GraphIndex::tokens_of(const Graph::Node& lookup) const {
  const auto initializer = initializers_.find(lookup.input(0));
  if (initializer == initializers_.end()) return {};
  const std::vector<std::string> tokens = elements_of(initializer->second->input(1));
  const Graph::Node* values = initializer->second->input(2);
  if (values != nullptr && values->op == "Cast") values = values->input(0);
  if (values != nullptr && values->op == "Range")
    return constant_of(values->input(0)) == 0.0 ? tokens : std::vector<std::string>();
  const std::vector<std::string> ids = elements_of(values);
  std::vector<std::string> ordered(tokens.size());
  std::vector<bool> is_taken(tokens.size());
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const std::optional<std::uint64_t> id = i < ids.size() ? parse_unsigned(ids[i]) : std::nullopt;
    if (!id || *id >= tokens.size() || is_taken[*id]) return {};
    is_taken[*id] = true;
    ordered[*id] = tokens[i];
  }
  return ordered;
}

}  // namespace tensorgraft::tensorflow
