#include "match/rules/wording.h"

#include <algorithm>
#include <optional>

#include "base/format.h"
#include "base/patterns/pattern.h"
#include "match/model/lexicon.h"
#include "match/model/numbered.h"

namespace tensorgraft::matching {
namespace {

constexpr std::string_view identifiers = "ijklmn";
/// A Sequential has up to so many modules for each that has weights.
constexpr std::int64_t largest_scale = 5;

/// A number of the result: `scale` times a number of the pattern, plus `shift`.
struct Relation {
  std::optional<std::size_t> source;
  std::int64_t scale = 0;
  std::int64_t shift = 0;

  std::int64_t of(const NameSkeleton& from) const {
    return shift + (source ? scale * from.numbers[*source] : 0);
  }
};

/// The numbers of the first example, explained for as many others as can be.
class Numbering {
 public:
  /// The first `fixed` numbers that vary are spelled out instead.
  Numbering(std::span<const Example> examples, std::size_t fixed) : examples_(examples) {
    for (std::size_t i = 0; i < examples.size(); ++i) {
      if (examples[i].from.texts == first().from.texts && examples[i].to.texts == first().to.texts)
        members_.push_back(i);
    }
    std::size_t varying = 0;
    for (std::size_t slot = 0; slot < first().from.numbers.size(); ++slot) {
      if (!varies(slot)) continue;
      ++varying;
      if (varying <= fixed || varying > fixed + identifiers.size()) fix(slot);
    }
    for (std::size_t slot = 0; slot < first().to.numbers.size(); ++slot) relate(slot);
    for (std::size_t slot = 0; slot < first().from.numbers.size(); ++slot) {
      if (has_result() && std::ranges::count(relations_, slot, &Relation::source) == 0) fix(slot);
    }
  }

  const std::vector<std::size_t>& members() const { return members_; }

  Wording wording(bool with_ranges) const {
    const NameSkeleton& from = first().from;
    Wording wording{from.texts[0], first().to.texts[0]};
    std::vector<char> names(from.numbers.size());
    std::size_t named = 0;
    for (std::size_t slot = 0; slot < from.numbers.size(); ++slot) {
      const auto [least, most] = range_of(slot);
      if (least == most) {
        wording.pattern += std::to_string(least);
      } else {
        names[slot] = identifiers[named++];
        wording.pattern += with_ranges ? formatted("{{{}:{}..{}}}", names[slot], least, most)
                                       : formatted("{{{}}}", names[slot]);
      }
      wording.pattern += from.texts[slot + 1];
    }
    if (!has_result())
      wording.result = with_ranges ? this->wording(false).pattern : wording.pattern;
    for (std::size_t slot = 0; slot < relations_.size(); ++slot) {
      const Relation& relation = relations_[slot];
      if (!relation.source || names[*relation.source] == 0) {
        wording.result += std::to_string(relation.of(from));
      } else {
        wording.result += formatted(
            "{{{}{}{}}}", relation.scale > 1 ? formatted("{}*", relation.scale) : "",
            names[*relation.source], relation.shift != 0 ? formatted("{:+}", relation.shift) : "");
      }
      wording.result += first().to.texts[slot + 1];
    }
    return wording;
  }

 private:
  const Example& first() const { return examples_[0]; }
  bool has_result() const { return first().to.texts != NameSkeleton().texts; }

  std::pair<std::int64_t, std::int64_t> range_of(std::size_t slot) const {
    const auto number = [&](std::size_t member) { return examples_[member].from.numbers[slot]; };
    const auto [least, most] = std::ranges::minmax(members_, {}, number);
    return {number(least), number(most)};
  }

  bool varies(std::size_t slot) const { return range_of(slot).first != range_of(slot).second; }

  void fix(std::size_t slot) {
    std::erase_if(members_, [&](std::size_t member) {
      return examples_[member].from.numbers[slot] != first().from.numbers[slot];
    });
  }

  void relate(std::size_t slot) {
    const std::int64_t wanted = first().to.numbers[slot];
    const auto breaks = [&](const Relation& relation) {
      return [&](std::size_t member) {
        return relation.of(examples_[member].from) != examples_[member].to.numbers[slot];
      };
    };
    Relation best{std::nullopt, 0, wanted};
    auto fewest = std::ranges::count_if(members_, breaks(best));
    for (std::int64_t scale = 1; scale <= largest_scale && fewest > 0; ++scale) {
      for (std::size_t source = 0; source < first().from.numbers.size(); ++source) {
        const Relation relation{source, scale, wanted - (scale * first().from.numbers[source])};
        const auto broken = std::ranges::count_if(members_, breaks(relation));
        // Any two numbers lie on some line, so a scale must explain them all.
        if (broken < fewest && (scale == 1 || (broken == 0 && members_.size() > 2))) {
          best = relation;
          fewest = broken;
        }
      }
    }
    std::erase_if(members_, breaks(best));
    relations_.push_back(best);
  }

  std::span<const Example> examples_;
  std::vector<std::size_t> members_;
  std::vector<Relation> relations_;
};

}  // namespace

void NameSkeleton::add_name(std::string_view name) {
  constexpr std::size_t longest = 9;
  std::size_t done = 0;
  for (std::string_view digits : numbers_in(name)) {
    // Leading zeros are text, so that `007` can become `7`.
    while (digits.size() > 1 && digits[0] == '0') digits.remove_prefix(1);
    if (digits.size() > longest) continue;
    const std::size_t start = digits.data() - name.data();
    add_syntax(escape_pattern(name.substr(done, start - done)));
    numbers.push_back(value_of(digits));
    texts.emplace_back();
    done = start + digits.size();
  }
  add_syntax(escape_pattern(name.substr(done)));
}

NameSkeleton skeleton_of(std::span<const std::string_view> names,
                         std::span<const std::int64_t> sizes) {
  NameSkeleton skeleton;
  if (names.size() == 1) {
    skeleton.add_name(names[0]);
    return skeleton;
  }
  std::string_view head = names[0].substr(0, leaf_start(names[0]));
  for (const std::string_view name : names) {
    while (!name.starts_with(head))
      head = head.substr(0, leaf_start(head.substr(0, head.size() - 1)));
  }
  std::string_view tail = names[0].substr(head.size());
  const auto is_shared = [&](std::string_view name) {
    return name.size() > head.size() + tail.size() && name.ends_with(tail);
  };
  while (!tail.empty() && !(is_separator(tail[0]) && std::ranges::all_of(names, is_shared)))
    tail.remove_prefix(1);

  skeleton.add_name(head);
  for (std::size_t i = 0; i < names.size(); ++i) {
    skeleton.add_syntax(i == 0 ? "{" : ",");
    skeleton.add_syntax(
        escape_pattern(names[i].substr(head.size(), names[i].size() - head.size() - tail.size())));
    if (!sizes.empty()) skeleton.add_syntax(formatted("={}", sizes[i]));
  }
  skeleton.add_syntax("}");
  skeleton.add_name(tail);
  return skeleton;
}

NameSkeleton skeleton_of_members(std::span<const std::string_view> names) {
  const std::size_t at = std::ranges::mismatch(names[0], names[1]).in1 - names[0].begin();
  // The first number is 0 or 1. With a leading zero, the names need a list.
  if (at > 0 && is_digit(names[0][at - 1])) return skeleton_of(names);
  NameSkeleton skeleton;
  skeleton.add_name(names[0].substr(0, at));
  skeleton.add_syntax(names[0][at] == '0' ? "{e}" : "{e+1}");
  skeleton.add_name(names[0].substr(at + 1));
  return skeleton;
}

std::vector<Wording> wordings_for(std::span<const Example> examples) {
  std::vector<Wording> wordings;
  for (std::size_t fixed = 0;; ++fixed) {
    const Numbering numbering(examples, fixed);
    const Wording open = numbering.wording(false);
    const Wording ranged = numbering.wording(true);
    for (const Wording& wording : {open, ranged}) {
      if (std::ranges::count(wordings, wording) == 0) wordings.push_back(wording);
    }
    if (open == ranged) return wordings;
  }
}

std::vector<std::size_t> covered_by_ranges(std::span<const Example> examples, Wording& wording) {
  const Numbering numbering(examples, 0);
  wording = numbering.wording(true);
  return numbering.members();
}

}  // namespace tensorgraft::matching
