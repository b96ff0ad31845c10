#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/original.h"
#include "formats/onnx/values.h"

namespace tensorgraft::onnx {
namespace {

std::optional<Path> locate_model(const Candidate& candidate) {
  return starts_model(candidate.head) ? std::optional(candidate.path) : std::nullopt;
}

void note_folded_norms(std::span<const Entry> entries, Traits& traits) {
  std::vector<std::string> names;
  for (const Entry& entry : entries) {
    if (facts_of(entry).has_folded_norm && entry.tensor.shape().size() > 1)
      names.push_back(entry.name);
  }
  if (!names.empty())
    traits.notes.push_back("the exporter has folded a batch norm into these: " + some_of(names));
}

Contents open_model(const Candidate& located, Damage& damage) {
  damage.note_unchecked_values();
  const std::string& path = located.path.text();
  auto model = std::make_unique<const Model>(located.file, damage);
  ValueStore store(located.path, located.file);
  std::vector<Entry> entries;
  std::vector<const Value*> values;
  std::vector<std::string> strings;
  UniqueNames names;
  for (const Value& value : model->values) {
    // The branches of an If may use the same names.
    const std::string name = names.take(value.name);
    damage.attempt(path, name, [&] {
      const std::optional<Tensor> tensor = store.tensor_of(value);
      if (!tensor) return strings.push_back(name);
      entries.push_back({.name = name, .tensor = *tensor, .origin = name});
      values.push_back(&value);
    });
  }
  std::vector<MergedWeight> merged = describe_export(*model, values, entries);

  const auto original = std::make_shared<OriginalModel>(entries);
  for (std::size_t i = 0; i < values.size(); ++i)
    original->values.emplace(entries[i].name, values[i]);
  for (const TensorMessage& tensor : model->tensors) {
    if (tensor.is_external)
      damage.attempt(path, tensor.name,
                     [&] { original->external.emplace(&tensor, store.external_range(tensor)); });
  }
  original->file = located.file;
  original->model = std::move(model);
  original->merged = std::move(merged);
  Traits traits{
      .format = std::string(format_name), .description = "ONNX", .path = path, .extras = original};
  if (!strings.empty())
    traits.notes.push_back("left out, as they hold no numbers: " + some_of(strings, 10));
  note_folded_norms(entries, traits);
  return {std::move(entries), std::move(traits)};
}

}  // namespace

FormatReader reader() {
  return {.locate = locate_model, .open = open_model, .precedence = Precedence::second};
}

}  // namespace tensorgraft::onnx
