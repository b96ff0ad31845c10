#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "io/damage.h"
#include "tensorgraft/checkpoint.h"

namespace tensorgraft {

/// Joins the pieces that the ranks of a run hold into whole tensors. It reads no values.
class Pieces {
 public:
  /// Adds the piece that starts at `start` of a tensor of `shape`. Of the replicas of one piece,
  /// the first counts.
  void add(const std::string& name, const Shape& shape, Shape start, const Tensor& piece,
           Role role = Role::weight);
  void add_whole(const std::string& name, const Tensor& tensor, Role role = Role::weight);
  /// Adds a tensor whose elements are those of `runs` in turn. Any further ones are padding.
  void add_flat(const std::string& name, const Shape& shape, std::span<const Tensor> runs);
  /// Adds a tensor that is `parts` side by side along `axis`.
  void add_along(const std::string& name, std::size_t axis, std::span<const Tensor> parts);
  /// Makes `name` another name of `original`, whatever pieces it has.
  void tie(const std::string& name, const std::string& original);

  bool has(const std::string& name) const { return positions_.contains(name); }

  /// In the order in which they were first added. A tensor with a hole is lost.
  std::vector<Entry> joined(const std::string& folder, Damage& damage) const;

 private:
  struct Whole {
    std::string name;
    DType dtype;
    Shape shape;
    Role role = Role::weight;
    std::map<Shape, Tensor> pieces{};
    std::string original{};
  };

  Whole& named(const std::string& name, DType dtype, const Shape& shape, Role role);

  std::vector<Whole> wholes_;
  std::unordered_map<std::string, std::size_t> positions_;
};

}  // namespace tensorgraft
