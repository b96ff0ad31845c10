#include "formats/pieces.h"

#include <algorithm>

#include "base/errors.h"
#include "tensor/kinds.h"

namespace tensorgraft {

Pieces::Whole& Pieces::named(const std::string& name, DType dtype, const Shape& shape, Role role) {
  const auto [position, is_new] = positions_.try_emplace(name, wholes_.size());
  return is_new ? wholes_.emplace_back(Whole{name, dtype, shape, role}) : wholes_[position->second];
}

void Pieces::add(const std::string& name, const Shape& shape, Shape start, const Tensor& piece,
                 Role role) {
  within_tensor(name, [&] { check_shape(piece.dtype(), shape); });
  Whole& whole = named(name, piece.dtype(), shape, role);
  if (whole.shape != shape) {
    throw data_loss("its ranks give it the shapes {} and {}. They may be from different saves",
                    to_string(whole.shape), to_string(shape))
        .in_tensor(name);
  }
  if (piece.elements() > 0 || piece.shape() == shape)
    whole.pieces.try_emplace(std::move(start), piece);
}

void Pieces::add_whole(const std::string& name, const Tensor& tensor, Role role) {
  add(name, tensor.shape(), Shape(tensor.shape().size()), tensor, role);
}

void Pieces::add_flat(const std::string& name, const Shape& shape, std::span<const Tensor> runs) {
  within_tensor(name, [&] {
    const DType dtype = runs.front().dtype();
    const std::int64_t wanted = Tensor::spec(dtype, shape).elements();
    std::vector<Piece> pieces;
    std::int64_t start = 0;
    for (const Tensor& run : runs) {
      const std::int64_t count = std::min(run.elements(), wanted - start);
      if (count > 0)
        pieces.push_back({{start}, slice_along(reshape(run, {run.elements()}), 0, 0, count)});
      start += count;
    }
    add_whole(name, reshape(mosaic(dtype, {wanted}, std::move(pieces)), shape));
  });
}

void Pieces::add_along(const std::string& name, std::size_t axis, std::span<const Tensor> parts) {
  within_tensor(name, [&] {
    if (axis >= parts.front().shape().size())
      throw data_loss("it has no axis {} along which its ranks could have cut it", axis);
    add_whole(name, concatenate(parts, axis));
  });
}

void Pieces::tie(const std::string& name, const std::string& original) {
  if (name != original && has(original)) named(name, {}, {}, Role::weight).original = original;
}

std::vector<Entry> Pieces::joined(const std::string& folder, Damage& damage) const {
  std::vector<std::optional<Entry>> made(wholes_.size());
  for (std::size_t at = 0; at < wholes_.size(); ++at) {
    const Whole& whole = wholes_[at];
    if (!whole.original.empty() || damage.has_lost(whole.name)) continue;
    std::vector<Piece> pieces;
    for (const auto& [start, piece] : whole.pieces) pieces.push_back({start, piece});
    damage.attempt(folder, whole.name, [&] {
      const bool is_one = pieces.size() == 1 && pieces[0].tensor.shape() == whole.shape;
      made[at] = {.name = whole.name,
                  .tensor = is_one ? pieces[0].tensor : mosaic(whole.dtype, whole.shape, pieces),
                  .role = whole.role};
    });
  }
  for (std::size_t at = 0; at < wholes_.size(); ++at) {
    if (wholes_[at].original.empty()) continue;
    const std::size_t first = positions_.at(wholes_[at].original);
    std::optional<Entry>& original = made[first];
    if (!original) continue;
    if (original->tie == 0) original->tie = static_cast<std::uint32_t>(first + 1);
    made[at].emplace(*original).name = wholes_[at].name;
  }
  std::vector<Entry> entries;
  for (std::optional<Entry>& entry : made) {
    if (!entry) continue;
    entry->origin = entry->name;
    entries.push_back(std::move(*entry));
  }
  return entries;
}

}  // namespace tensorgraft
