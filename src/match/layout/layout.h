#pragma once

#include <string>
#include <vector>

#include "match/layout/link.h"
#include "match/pairing/pair.h"

// From pairs of layers to the links between their tensors.

namespace tensorgraft::matching {

/// The links that shapes give: transposes, joins, stacks and changes of size.
Links links_for(const Checkpoint& source, const Checkpoint& target, const Pairs& pairs);

/// The recipe with the square side of a link transposed once more.
Recipe with_square_transposed(const Link& link);

/// The links between one recurrent layer of torch and one of Keras, given that of their two state
/// matrices. None for a kind that is not known.
Links links_of_cell(const Sides<const Model*>& models, const Link& state);

/// Gives Keras' and torch's recurrent layers each other's order of gates, and biases.
void link_recurrent(const Model& source, const Model& target, Links& links);

/// Adds the layouts that no shape shows, where settings and names decide them, and otherwise asks.
/// A link whose values have shown its layout is left alone.
void apply_conventions(const Model& source, const Model& target, Links& links);

/// The layers that are worth pairing, without those that only repeat others.
struct Originals {
  Originals(const Model& source, const Model& target, std::vector<std::string>& notes);

  Sides<Scope> scopes;
  /// A layer of the target that starts as another does.
  struct Copy {
    Layer* layer;
    Layer* original;
    /// A moving average does start as a copy, and so does a module that PEFT trains.
    bool is_usual;
  };
  std::vector<Copy> copies;
};

/// Weight norm's length, of this shape, is the norm of its direction along the axes of size 1.
Steps steps_to_length(const Shape& length);

/// Links the targets that are made from other targets: copies of a network, tied names, and the
/// lengths of weight norm.
void link_repeats(const Model& source, const Model& target, const Originals& originals,
                  Links& links);

}  // namespace tensorgraft::matching
