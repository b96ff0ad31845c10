#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "formats/embedded.h"
#include "formats/torch/extras.h"
#include "formats/torch/oversized.h"
#include "formats/torch/paddle.h"
#include "formats/torch/torch.h"

namespace tensorgraft {

PickledArrays read_pickled_arrays(const SourceRange& pickles, std::string_view prefix,
                                  Damage& damage) {
  PickledArrays found;
  const auto tree =
      std::make_shared<const torch::ObjectTree>(pickles, prefix, found.entries, damage);
  torch::bound(found.entries, pickles.size);
  const torch::TorchExtras extras(tree);
  found.other_values = extras.other_names();
  found.weights_node = extras.weights_node();
  found.notes = tree->notes;
  torch::interpret_paddle(*tree, found);
  return found;
}

Contents contents_of(PickledArrays found, Traits traits) {
  if (found.entries.empty()) {
    throw unimplemented("the pickle holds no array of numbers{}",
                        found.other_values.empty() ? "" : ", only " + some_of(found.other_values));
  }
  traits.notes = std::move(found.notes);
  traits.extras =
      std::make_shared<UnreadValues>(std::move(found.other_values), std::move(found.weights_node));
  return {std::move(found.entries), std::move(traits), std::move(found.amendments)};
}

namespace torch {
namespace {

std::optional<Path> locate_pickle(const Candidate& candidate) {
  return pickle::starts_like_pickle(candidate.head) ? std::optional(candidate.path) : std::nullopt;
}

Contents open_pickle(const Candidate& located, Damage& damage) {
  damage.note_unchecked_values();
  return contents_of(
      read_pickled_arrays({located.file, 0, located.file->size()}, "", damage),
      {.format = "pickle", .description = "Python pickle", .path = located.path.text()});
}

}  // namespace

FormatReader pickle_reader() {
  return {.locate = locate_pickle, .open = open_pickle, .precedence = Precedence::last};
}

}  // namespace torch
}  // namespace tensorgraft
