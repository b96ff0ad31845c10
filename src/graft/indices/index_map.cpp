#include "graft/indices/index_map.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "tensor/kinds.h"

namespace tensorgraft {
namespace {

/// With more runs than this, a list of rows is faster to read through than a slice for each.
constexpr std::size_t most_slices = 64;

}  // namespace

std::int64_t width_of(std::span<const Block> blocks) {
  std::int64_t width = 0;
  for (const Block& block : blocks) width += block.width;
  return width;
}

IndexMap IndexMap::leading(std::int64_t from_size, std::int64_t to_size) {
  IndexMap map("position", from_size, to_size);
  map.add(0, 0, std::min(from_size, to_size));
  return map;
}

IndexMap IndexMap::of_blocks(std::string_view noun, std::span<const Block> from,
                             std::span<const Block> to) {
  IndexMap map(noun, width_of(from), width_of(to));
  std::multimap<std::string_view, std::pair<std::int64_t, const Block*>> left;
  for (std::int64_t start = 0; const Block& block : from) {
    left.emplace(block.key, std::pair(start, &block));
    start += block.width;
  }
  for (std::int64_t start = 0; const Block& block : to) {
    const auto old = left.lower_bound(block.key);
    if (old == left.end() || old->first != block.key) {
      map.new_blocks.push_back(block.name);
    } else {
      map.add(start, old->second.first, std::min(block.width, old->second.second->width));
      left.erase(old);
    }
    start += block.width;
  }
  for (const auto& [key, old] : left) map.dropped_blocks.push_back(old.second->name);
  return map;
}

void IndexMap::add(std::int64_t to, std::int64_t from, std::int64_t count) {
  if (count <= 0) return;
  kept_ += count;
  Run* last = runs_.empty() ? nullptr : &runs_.back();
  if (last != nullptr && last->to + last->count == to && last->from + last->count == from) {
    last->count += count;
    return;
  }
  runs_.push_back({to, from, count});
  if (!indices_ && runs_.size() > most_slices) {
    indices_ = std::make_shared<std::vector<std::int64_t>>(to_size_);
    std::iota(indices_->begin(), indices_->end(), from_size_);
  }
  if (!indices_) return;
  for (const Run& run : runs_)
    std::iota(indices_->begin() + run.to, indices_->begin() + run.to + run.count, run.from);
  runs_.clear();
}

bool IndexMap::is_leading() const {
  return !indices_ && kept_ == std::min(from_size_, to_size_) &&
         (runs_.empty() || (runs_.size() == 1 && runs_[0].to == 0 && runs_[0].from == 0));
}

IndexMap IndexMap::in_place() const {
  IndexMap map(noun, to_size_, to_size_);
  for (const Run& run : runs_) map.add(run.to, run.to, run.count);
  for (std::int64_t to = 0; indices_ && to < to_size_; ++to) {
    if ((*indices_)[to] < from_size_) map.add(to, to);
  }
  return map;
}

Tensor IndexMap::apply(const Tensor& old, std::size_t axis, const Tensor& fill) const {
  if (indices_)
    return gather(kept_ == to_size_ ? old : concatenate(std::array{old, fill}, axis), indices_,
                  axis);
  std::vector<Tensor> pieces{slice_along(old, axis, 0, 0)};
  std::int64_t done = 0;
  for (const Run& run : runs_) {
    if (run.to > done) pieces.push_back(slice_along(fill, axis, done, run.to - done));
    pieces.push_back(slice_along(old, axis, run.from, run.count));
    done = run.to + run.count;
  }
  if (to_size_ > done) pieces.push_back(slice_along(fill, axis, done, to_size_ - done));
  return concatenate(pieces, axis);
}

}  // namespace tensorgraft
