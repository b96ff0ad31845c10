#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "match/model/model.h"
#include "match/model/step.h"

// The same values in the layouts of different frameworks.

namespace tensorgraft::matching {

/// One side of a pair: a layer, or several that are one tensor on the other side.
struct Part {
  /// Side by side along their outputs; for a stack, those of one member and then the next.
  std::vector<Layer*> layers;
  /// The tensor of each that the pair rests on.
  Leaf leaf = Leaf::weight;
  /// How many members the stack has, as experts are stacked. 0 for no stack.
  std::size_t stacked = 0;

  /// How many layers lie side by side.
  std::size_t width() const { return layers.size() / std::max<std::size_t>(stacked, 1); }
  const Weight& first() const { return layers[0]->at(leaf); }
};

/// How the tensors of one part become those of another. Sources are unstacked first, and targets
/// stacked last. All else is said for one member of a stack.
struct Recipe {
  /// For each source, before they are joined or cut.
  std::vector<Steps> before{{}};
  /// For each target, afterwards.
  std::vector<Steps> after{{}};
  /// The axis of the outputs between those steps, and the sizes of the parts along it.
  std::size_t axis = 0;
  Shape sizes{};
  /// The fused tensor has a share of each part for each of so many groups of heads.
  std::int64_t groups = 1;

  bool has(Step::Kind kind) const;
  bool operator==(const Recipe&) const = default;
};

struct Fit {
  Recipe recipe;
  /// The outputs, the inputs and the axes of the filter, in that order.
  Shape signature;
  /// Whether a side is read in another way than its name and its bias suggest.
  bool is_unusual = false;
};

/// The likeliest way to take the tensors of `source` to those of `target`. Empty when shapes or
/// dtypes rule it out.
std::optional<Fit> fit(const Part& source, const Part& target);

/// fit(), worked out once for all pairs of layers that are stored alike.
class Fits {
 public:
  const std::optional<Fit>& of(const Part& source, const Part& target);

 private:
  std::unordered_map<std::uint64_t, std::optional<Fit>> known_;
};

/// The signature that its name and its layer suggest.
Shape signature_of(const Weight& weight);

/// The stored axis of a vector's or a matrix's outputs.
std::size_t output_axis(const Weight& weight);

/// The steps that lay `source` out as `target` is, whatever their sizes.
Steps steps_to_orient(const Weight& source, const Weight& target);

}  // namespace tensorgraft::matching
