#include "edit/adapters/experts.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "tensor/kinds.h"

namespace tensorgraft {
namespace {

/// The matrices that transformers joins into one parameter as it loads them.
struct Fusion {
  std::string_view parameter;
  std::string_view matrices;
};

constexpr auto fusions = std::to_array<Fusion>({
    {"gate_up_proj", "gate_proj up_proj"},
    {"down_proj", "down_proj"},
    {"up_proj", "up_proj"},
    {"gate_up_proj", "w1 w3"},
    {"down_proj", "w2"},
});

/// A parameter of shape `[experts, rows, columns]`, and where the files have it.
struct StackedParameter {
  std::string name;
  Shape shape;
  const Entry* fused = nullptr;
  /// Otherwise: for each expert, the matrices that make up its rows.
  std::vector<std::vector<const Entry*>> apart{};

  /// Whether the update has its shape, as it is or transposed.
  bool fits(const LowRankUpdate& update, bool is_transposed) const {
    return update.up.shape()[0] == shape[is_transposed ? 2 : 1] &&
           update.down.shape()[1] == shape[is_transposed ? 1 : 2];
  }
  bool fits(const LowRankUpdate& update) const { return fits(update, false) || fits(update, true); }
};

std::optional<StackedParameter> stored_apart(const std::string& module, const Fusion& fusion,
                                             const BaseWeights& base) {
  StackedParameter parameter{std::string(fusion.parameter), {}};
  for (std::int64_t expert = 0;; ++expert) {
    std::vector<const Entry*> matrices;
    for (const std::string_view matrix : split(fusion.matrices, ' ')) {
      const Entry* found = base.find(formatted("{}.{}.{}.weight", module, expert, matrix));
      if (found == nullptr && expert == 0) return std::nullopt;
      if (found == nullptr) return parameter;
      const Shape& shape = found->tensor.shape();
      if (shape.size() != 2) return std::nullopt;
      matrices.push_back(found);
      parameter.shape = {expert + 1, shape[0] * std::ssize(matrices), shape[1]};
    }
    parameter.apart.push_back(std::move(matrices));
  }
}

std::optional<StackedParameter> stacked_parameter(const std::string& module,
                                                  const std::string& name,
                                                  const BaseWeights& base) {
  const Entry* fused = base.find(child_of(module, name, '.'));
  if (fused != nullptr && fused->tensor.shape().size() == 3)
    return StackedParameter{name, fused->tensor.shape(), fused};
  for (const Fusion& fusion : fusions) {
    if (fusion.parameter != name) continue;
    if (auto parameter = stored_apart(module, fusion, base)) return parameter;
  }
  return std::nullopt;
}

/// The shapes do not show this for a square parameter, which is then transposed if the layer's
/// other parameter is.
bool is_update_transposed(const LowRankUpdate& update, const StackedParameter& own,
                          std::span<const LowRankUpdate> all, const AdapterConfig& config,
                          const BaseWeights& base) {
  if (own.shape[1] != own.shape[2]) return own.fits(update, true);
  const bool is_down = own.name == "down_proj";
  const auto other = stacked_parameter(update.module, is_down ? "gate_up_proj" : "down_proj", base);
  if (other && other->shape[1] != other->shape[2]) {
    for (const LowRankUpdate& sibling : all) {
      if (sibling.module == update.module && other->fits(sibling))
        return other->fits(sibling, true);
    }
    // gate_up_proj has twice as many outputs as a square down_proj has inputs, and down_proj has
    // half as many inputs as a square gate_up_proj has outputs.
    const bool inputs_come_first = other->shape[1] < other->shape[2];
    if (inputs_come_first || config.knows_expert_layouts()) return inputs_come_first;
  }
  throw invalid_argument("{} is square, and the files do not show which way round its update lies",
                         in_quotes(own.name));
}

}  // namespace

std::optional<ExpertUpdate> expert_update(const LowRankUpdate& update,
                                          std::span<const LowRankUpdate> all,
                                          const AdapterConfig& config, const BaseWeights& base) {
  std::vector<StackedParameter> candidates;
  for (const std::string& name : config.parameters_of(plain_name_of(update.module))) {
    if (auto found = stacked_parameter(update.module, name, base))
      candidates.push_back(std::move(*found));
  }
  if (candidates.empty()) return std::nullopt;
  // The adapter's names end at the module, so only the shapes tell which parameter is meant.
  std::erase_if(candidates, [&](const StackedParameter& one) { return !one.fits(update); });
  const Shape& down = update.down.shape();
  const std::int64_t experts = candidates.size() == 1 ? candidates[0].shape[0] : 0;
  if (experts == 0 || down[0] % experts != 0) {
    throw invalid_argument("the shapes {} and {} of its update do not fit exactly one parameter",
                           to_string(update.up.shape()), to_string(down));
  }
  const StackedParameter& parameter = candidates[0];
  const std::int64_t rank = down[0] / experts;
  // An expert has a run of A's rows, but every E-th of B's columns.
  Tensor left = permute(reshape(update.up, {update.up.shape()[0], rank, experts}), {2, 0, 1});
  Tensor right = reshape(update.down, {experts, rank, down[1]});
  if (is_update_transposed(update, parameter, all, config, base)) {
    std::swap(left, right);
    left = permute(left, {0, 2, 1});
    right = permute(right, {0, 2, 1});
  }

  ExpertUpdate result{child_of(update.module, parameter.name, '.'), rank, {}};
  if (parameter.fused != nullptr) result.shares.push_back({parameter.fused, left, right});
  for (std::int64_t expert = 0; expert < std::ssize(parameter.apart); ++expert) {
    const std::vector<const Entry*>& matrices = parameter.apart[expert];
    const std::int64_t rows = parameter.shape[1] / std::ssize(matrices);
    for (std::int64_t i = 0; i < std::ssize(matrices); ++i) {
      result.shares.push_back(
          {matrices[i],
           reshape(slice(left, {{expert, i * rows, 0}, {1, rows, rank}}), {rows, rank}),
           reshape(slice_along(right, 0, expert, 1), {rank, parameter.shape[2]})});
    }
  }
  return result;
}

}  // namespace tensorgraft
