#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "match/model.h"

namespace tensorgraft::matching {

/// An edit of one tensor's shape.
struct Step {
  enum class Kind : std::uint8_t { reshape, permute, resize };
  Kind kind;
  /// The new shape, or the axes in their new order.
  Shape numbers;

  auto operator<=>(const Step&) const = default;
};

/// How sources become targets, and why we think so.
struct Recipe {
  /// For each source, before they are joined or cut.
  std::vector<std::vector<Step>> before{};
  /// Along which they are joined or cut, and the sizes of the parts along it.
  std::size_t axis = 0;
  Shape sizes{};
  /// For each target, afterwards.
  std::vector<std::vector<Step>> after{};

  std::string evidence{};
  /// What may be wrong even if the pair is right.
  std::string caveat{};
  /// Why it is only a candidate. Empty when it is sure.
  std::string doubt{};
  /// Whether it is one of several candidates where some layers must go without a counterpart.
  bool is_guess = false;
  /// Whether the two names alone would suggest it.
  bool rests_on_words = false;
  bool are_namesakes = false;
  bool is_shown_by_values = false;
  /// Hashes of the two paths below their blocks. Zero outside any block.
  std::pair<std::uint64_t, std::uint64_t> paths_in_block{};
};

/// One source and one target, several sources joined, or one cut into several targets.
struct Link {
  std::vector<Weight*> sources;
  std::vector<Weight*> targets;
  /// Shared by the links of repeated blocks.
  std::shared_ptr<const Recipe> recipe;

  bool is_sure() const { return recipe->doubt.empty(); }

  /// Marks its weights as taken, or as free again.
  void bind() const {
    for (Weight* source : sources) source->partner = targets[0];
    for (Weight* target : targets) target->partner = sources[0];
  }
  void unbind() const {
    for (Weight* source : sources) source->partner = nullptr;
    for (Weight* target : targets) target->partner = nullptr;
  }

  /// Changes the recipe of this link alone.
  Recipe& own_recipe() {
    auto own = std::make_shared<Recipe>(*recipe);
    recipe = own;
    return *own;
  }
  void cast_doubt(std::string_view doubt) {
    if (!is_sure()) return;
    unbind();
    own_recipe().doubt = doubt;
  }
};

using Links = std::vector<Link>;

/// Appends `link`, and binds it if it is sure.
inline void add(Links& links, Link link) {
  if (link.is_sure()) link.bind();
  links.push_back(std::move(link));
}

}  // namespace tensorgraft::matching
