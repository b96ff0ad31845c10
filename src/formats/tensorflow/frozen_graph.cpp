// A GraphDef whose weights are Const nodes.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/errors.h"
#include "base/limits.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "formats/expansion.h"
#include "formats/message_patches.h"
#include "formats/tensorflow/constant.h"
#include "formats/tensorflow/protos.h"
#include "formats/tensorflow/tensorflow.h"
#include "io/framed_source.h"

namespace tensorgraft::tensorflow {
namespace {

using protobuf::Field;
using protobuf::for_each_field;

constexpr std::string_view frozen_format = "graphdef";

class FrozenGraph final : public Original {
 public:
  using Constants = std::unordered_map<std::string, Constant>;

  FrozenGraph(std::span<const Entry> entries, SourcePtr file, Constants constants)
      : Original(entries), file_(std::move(file)), constants_(std::move(constants)) {}

  std::vector<std::string> contents() const override { return {"the graph"}; }
  bool is_exported_graph() const override { return true; }
  std::string extension() const override { return ".pb"; }

  WritePlan copy_with(std::span<const Entry* const> changed,
                      const Destination& destination) const override {
    MessagePatches patches;
    for (const Entry* entry : changed) {
      const Constant& constant = constants_.at(entry->name);
      patches.replace(
          constant.message, constant.values,
          {0, 0, field_head(content_field, entry->tensor.bytes()), entry->tensor, entry->name});
    }
    WritePlan plan;
    add_patched(plan.files.emplace_back(OutputFile{destination.name, Stage::index}).segments, file_,
                patches.finish());
    return plan;
  }

 private:
  SourcePtr file_;
  Constants constants_;
};

struct FrozenNode {
  std::string name{};
  std::string op{};
  /// Its first input.
  std::string input{};
  std::optional<Constant> value{};
};

FrozenNode read_frozen_node(Cursor& cursor, const Field& own) {
  FrozenNode node;
  for_each_field(cursor, own, [&](const Field& field) {
    if (field.number == 1) node.name = read_payload(cursor, field, limits::name_bytes);
    if (field.number == 2) node.op = read_payload(cursor, field, limits::name_bytes);
    if (field.number == 3 && node.input.empty())
      node.input = read_payload(cursor, field, limits::name_bytes);
    if (field.number != 5 || node.op != "Const") return;
    std::string key;
    for_each_field(cursor, field, [&](const Field& item) {
      if (item.number == 1) key = read_payload(cursor, item, limits::name_bytes);
      if (item.number != 2 || key != "value") return;
      for_each_field(cursor, item, [&](const Field& value) {
        if (value.number == 8)
          node.value = read_constant(
              cursor, nest_of(value, nest_of(item, nest_of(field, nest_of(own, nullptr)))));
      });
    });
  });
  if (node.op == "Const" && !node.value)
    throw data_loss("damaged: a Const has no value").in_tensor(node.name);
  return node;
}

/// Tells the variables from the graph's own numbers, which are sizes, axes and the arguments of
/// ops, and from what an optimizer of graphs has computed. `reads` has the Consts that are read as
/// variables are.
void describe_constants(std::span<Entry> entries, const std::unordered_set<std::string>& reads) {
  static const std::vector<std::string_view> arguments = split(
      "x y t e Const value constant_values on_value off_value min max mean stddev alpha start "
      "limit delta",
      ' ');
  const auto was_variable = [&](const Entry& entry) {
    return reads.contains(entry.name) || entry.name.starts_with("unknown") ||
           contains(entry.name, "ReadVariableOp") || entry.name.ends_with("/resource");
  };
  const bool had_variables = std::ranges::any_of(entries, was_variable);
  for (Entry& entry : entries) {
    if (was_variable(entry)) continue;
    const DType dtype = entry.tensor.dtype();
    const bool is_argument = is_among(without_serial(last_segment(entry.name, '/')), arguments);
    const bool is_index = dtype == DType::int32 || dtype == DType::int64 || dtype == DType::boolean;
    change_facts(entry, [&](Facts& facts) {
      facts.is_literal = is_index || (is_argument && entry.tensor.shape().empty());
      facts.is_derived = had_variables && !facts.is_literal;
      facts.may_be_literal = facts.is_derived && is_argument;
    });
  }
}

/// A GraphDef has no magic number. It starts with a node, which starts with its name and its op.
std::optional<Path> locate_frozen(const Candidate& candidate) {
  if (!candidate.head.starts_with('\x0a')) return std::nullopt;
  try {
    Cursor head(memory_range("", candidate.head));
    const Field node = protobuf::read_field(head, limits::document_bytes);
    std::string text;
    for (const std::uint64_t number : {1, 2}) {
      const Field field = protobuf::read_field(head, node.end);
      text = read_payload(head, field, limits::name_bytes);
      if (field.number != number || text.empty() || printable(text) != text) return std::nullopt;
    }
    const auto is_of_word = [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '_' || c == '>';
    };
    return std::ranges::all_of(text, is_of_word) ? std::optional(candidate.path) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Contents open_frozen(const Candidate& located, Damage& damage) {
  damage.note_unchecked_values();
  const SourcePtr& file = located.file;
  std::vector<Entry> entries;
  FrozenGraph::Constants constants;
  std::unordered_set<std::string> reads;
  std::vector<std::string> others;
  std::size_t variables = 0;
  std::uint64_t index_bytes = 0;
  Cursor cursor({file, 0, file->size()});
  const auto add = [&](const Field& field) {
    if (field.number != 1) return;
    FrozenNode node = read_frozen_node(cursor, field);
    require_room_in_memory(*file, index_bytes += node.name.size() + node.input.size() + 1);
    if (is_variable_op(node.op)) ++variables;
    if (node.op == "Identity" &&
        (node.name.ends_with("/read") || contains(node.name, "ReadVariableOp")))
      reads.insert(node.input);
    if (!node.value) return;
    if (holds_strings(node.value->dtype)) return others.push_back(node.name);
    damage.attempt(file->name(), node.name, [&] {
      entries.push_back({.name = node.name,
                         .tensor = values_of(*node.value, file, node.name),
                         .origin = node.name});
      constants.emplace(node.name, std::move(*node.value));
    });
  };
  try {
    for_each_field(cursor, file->size(), add);
  } catch (Error& error) {
    if (!is_damage(error) || entries.empty()) throw;
    damage.add(error.in_file(file->name()));
  }
  if (variables > 0) {
    throw invalid_argument(
        "this graph is not frozen: the values of its {} lie in a checkpoint. Open that",
        counted(variables, "variable"));
  }
  describe_constants(entries, reads);
  bound_expansion(entries, file->size());
  Traits traits{.format = std::string(frozen_format),
                .description = "TensorFlow frozen graph",
                .path = located.path.text(),
                .separator = '/',
                .extras = std::make_shared<FrozenGraph>(entries, file, std::move(constants))};
  if (!others.empty())
    traits.notes.push_back("left out, as they hold no numbers: " + some_of(others, 10));
  return {std::move(entries), std::move(traits)};
}

}  // namespace

FormatReader frozen_reader() {
  return {.locate = locate_frozen, .open = open_frozen, .precedence = Precedence::second};
}

FormatWriter frozen_writer() { return rewriter(frozen_format, {".pb"}); }

}  // namespace tensorgraft::tensorflow
