#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/hash_index.h"
#include "match/pairing/solvers.h"
#include "match/pairing/units.h"

// The clues to whether two units are one layer, in the log-odds of odds.h.

namespace tensorgraft::matching {

using Units = Sides<std::vector<Unit>>;

/// `fit` is null for two units of other sizes.
double odds_of_shapes(const Unit& source, const Unit& target, const Fit* fit, bool is_in_block);

/// `rarity` has a factor from 0 to 1 for the words that many layers have.
double odds_of_words(const Meaning& source, const Meaning& target,
                     const std::unordered_map<std::string_view, double>& rarity = {});
std::unordered_map<std::string_view, double> rarity_of_words(const Units& units);

/// The units that have the same name below two scopes, where those scopes agree in most
/// names or lead to paired blocks. Equal numbers do not count in a run that has shifted.
std::vector<Edge> same_names(const Units& units, std::span<const Sides<std::string_view>> blocks);

/// Scores each edge by how likely its two ends have one rank among the units of `edges`, which all
/// have one shape. The order of the files counts if `files_are_in_step`, or for one side alone.
void score_ranks(const Sides<Scope>& scopes, const Units& units, std::span<Edge> edges,
                 bool files_are_in_step);

/// Layers that belong together on one side do so on the other: those below one node, a norm and
/// its convolution, and the members of a series whose numbers are shifted alike.
class Neighbours {
 public:
  explicit Neighbours(const Units& units);

  void add_pair(std::size_t source, std::size_t target);
  void add_blocks(const Sides<std::string_view>& paths, std::size_t layers);
  double odds_of(std::size_t source, std::size_t target) const;

 private:
  using Groups = std::vector<std::size_t>;
  struct Group {
    std::size_t members = 0;
    std::size_t paired = 0;
    /// Of its matrices.
    double elements = 0;
  };

  Groups join(std::size_t side, const std::vector<std::string>& names, std::size_t layers);
  void vote(const Groups& source, const Groups& target, std::size_t layers);
  std::uint64_t shift_of(std::size_t source, std::size_t target) const;

  const Units& units_;
  Sides<StringTable> names_;
  Sides<std::vector<Group>> groups_;
  /// For each unit, the smallest first.
  Sides<std::vector<Groups>> groups_of_;
  Sides<std::size_t> layers_{};
  /// By the hash of two groups, or of a shift: the pairs that have it.
  std::unordered_map<std::uint64_t, std::size_t> votes_;
};

}  // namespace tensorgraft::matching
