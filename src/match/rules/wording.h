#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// From a few names, and what they become, to the pattern and the template that say so for all.

namespace tensorgraft::matching {

/// A name as its numbers and the pattern text around them, of which there is one piece more.
struct NameSkeleton {
  std::vector<std::string> texts{""};
  std::vector<std::int64_t> numbers{};

  void add_name(std::string_view name);
  void add_syntax(std::string_view text) { texts.back() += text; }
};

/// Of one name, or of several as one with a list: `attn.{q,k,v}.weight`. `sizes` go into the list.
NameSkeleton skeleton_of(std::span<const std::string_view> names,
                         std::span<const std::int64_t> sizes = {});
/// Of the members of a stack, whose names differ in one number that counts them: `experts.{e}.w`.
NameSkeleton skeleton_of_members(std::span<const std::string_view> names);

struct Example {
  NameSkeleton from;
  NameSkeleton to{};
};

struct Wording {
  std::string pattern;
  /// For an edit that keeps the name: the template that repeats it.
  std::string result;

  bool operator==(const Wording&) const = default;
};

/// Wordings that cover the first example and as many others as they can: the widest first, then
/// with ranges, then with one number after another spelled out.
std::vector<Wording> wordings_for(std::span<const Example> examples);

/// Which of the examples the second of those wordings covers.
std::vector<std::size_t> covered_by_ranges(std::span<const Example> examples, Wording& wording);

}  // namespace tensorgraft::matching
