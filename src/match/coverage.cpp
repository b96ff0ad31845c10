#include "match/coverage.h"

#include <unordered_map>

#include "base/text.h"
#include "match/form.h"

namespace tensorgraft::matching {
namespace {

bool convolves(const Layer* layer) {
  return layer->is_matrix() && !layer->is_bare && layer->main().shape().size() > 2 &&
         !any_of(layer->concepts, is::attention);
}

bool takes_input(const Layer* layer) {
  constexpr std::int64_t colours = 3;
  if (!convolves(layer)) return layer->is_token_table();
  const Shape signature = likely_form(layer->main()).signature();
  return signature.size() > 1 && signature[1] == colours;
}

/// The innermost numbered scope, or nothing.
std::string_view block_of(std::string_view path) {
  std::size_t end = leaf_start(path);
  while (end > 1 && !is_digit(path[end - 2])) end = leaf_start(path.substr(0, end - 1));
  return path.substr(0, end);
}

}  // namespace

Coverage::Coverage(const Model& model, const Links& links, std::vector<Weight*> Link::* side)
    : model_(&model), is_covered_(model.checkpoint().all_entries().size()) {
  for (const Link& link : links) {
    for (const Weight* weight : link.*side) {
      if (!link.transform->is_guess) is_covered_[weight->layer->position] = true;
    }
  }
  for (const Layer* layer : model.layers()) {
    if (layer->is_essential()) ++(has(layer) ? covered_ : open_);
  }
}

bool Coverage::covers_input() const {
  for (const auto is_input : {takes_input, convolves}) {
    bool has_any = false;
    for (const Layer* layer : model_->layers()) {
      if (!is_input(layer)) continue;
      if (has(layer)) return true;
      has_any = true;
    }
    if (has_any) return false;
  }
  return true;
}

bool Coverage::has_torn_blocks() const {
  if (open_ == 0) return false;
  struct Counts {
    std::size_t covered = 0;
    std::size_t open = 0;
  };
  std::unordered_map<std::string_view, Counts> by_block;
  for (const Layer* layer : model_->layers()) {
    if (!layer->is_matrix() || block_of(layer->path).empty()) continue;
    Counts& counts = by_block[block_of(layer->path)];
    ++(has(layer) ? counts.covered : counts.open);
  }
  Counts all;
  for (const auto& [block, counts] : by_block) {
    all.covered += counts.covered;
    if (counts.covered > 0) all.open += counts.open;
  }
  return 4 * all.open > all.covered;
}

}  // namespace tensorgraft::matching
