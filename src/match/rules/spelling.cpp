#include "match/rules/spelling.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/patterns/pattern.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "edit/wrappers.h"
#include "match/model/lexicon.h"

namespace tensorgraft::matching {
namespace {

using NewName = std::optional<std::string>;

class Speller {
 public:
  Speller(Rewriter& names, std::span<const Renaming> renamings)
      : names_(names), renamings_(renamings) {}

  /// Whether some linked source has what `has` looks for, and no linked target does.
  template <typename Has>
  bool only_sources(const Has& has) const {
    const auto in_source = [&](const Renaming& one) { return has(names_.name(one.id)); };
    const auto in_target = [&](const Renaming& one) { return has(one.target); };
    return std::ranges::any_of(renamings_, in_source) &&
           std::ranges::none_of(renamings_, in_target);
  }

  void rewrite_ending(std::string_view from, std::string_view to, std::string evidence) {
    names_.rewrite(
        {{"rename", {"*" + escape_pattern(from), "*" + escape_pattern(to)}},
         0,
         std::move(evidence)},
        [&](std::string_view name) {
          return name.ends_with(from)
                     ? NewName(std::string(name.substr(0, name.size() - from.size())) += to)
                     : NewName();
        });
  }

  void respell_scopes(char separator, char new_separator) {
    constexpr std::string_view spelling = "the two sides spell names differently";
    constexpr std::string_view suffix = variable_suffix;
    if (only_sources([&](std::string_view name) { return name.ends_with(suffix); }))
      rewrite_ending(suffix, "", std::string(spelling));

    if (only_sources(
            [&](std::string_view name) { return unwrapped(name, separator).has_value(); })) {
      names_.rewrite({{"unwrap"}, 0, "wrappers that only the source has"},
                     [&](std::string_view name) { return unwrapped(name, separator); });
    }
    constexpr std::string_view adapted = ".base_layer.";
    if (only_sources([&](std::string_view name) { return contains(name, adapted); })) {
      names_.rewrite(
          {{"rename", {"*.base_layer.*", "*.*"}}, 0, "wrappers that only the source has"},
          [&](std::string_view name) {
            const std::size_t at = name.find(adapted);
            if (at == std::string_view::npos) return NewName();
            return NewName(std::string(name).replace(at, adapted.size(), "."));
          });
    }
    for (const auto& [from, to, regex] : {std::tuple('/', '.', "/"), std::tuple('.', '/', "\\.")}) {
      const auto has = [](char c) {
        return [c](std::string_view name) { return name.find(c) != std::string_view::npos; };
      };
      if (!only_sources(has(from)) || new_separator != to) continue;
      names_.rewrite({{"sub", {regex, {to}}}, 0, std::string(spelling)},
                     [from = from, to = to](std::string_view name) {
                       std::string changed(name);
                       std::ranges::replace(changed, from, to);
                       return NewName(std::move(changed));
                     });
    }
  }

  void respell_leaves() {
    // The last segment with the separator before it.
    const auto ending_of = [](std::string_view name) {
      return name.substr(std::max<std::size_t>(leaf_start(name), 1) - 1);
    };
    struct Use {
      std::string_view becomes;
      std::size_t count = 0;
      bool is_uniform = true;
    };
    std::unordered_map<std::string_view, Use> uses;
    for (const auto& [id, name, is_bare] : renamings_) {
      const std::string_view from = ending_of(names_.name(id));
      std::string_view to = ending_of(name);
      // A bare `q` becomes `q.weight`.
      const bool gains_leaf = is_bare && name.substr(0, name.size() - to.size()).ends_with(from);
      if (gains_leaf) to = name.substr(name.size() - to.size() - from.size());
      Use& use = uses.try_emplace(from, Use{to}).first->second;
      use.is_uniform &= use.becomes == to && is_bare == gains_leaf;
      ++use.count;
    }
    for (const auto& [from, use] : std::map(uses.begin(), uses.end())) {
      if (use.is_uniform && use.count > 2 && from != use.becomes && !from.empty() &&
          is_separator(from[0]) && use.becomes.starts_with(from[0])) {
        rewrite_ending(from, use.becomes, "other words for the same tensors of a layer");
      }
    }
  }

 private:
  Rewriter& names_;
  std::span<const Renaming> renamings_;
};

}  // namespace

void respell(Rewriter& names, std::span<const Renaming> renamings, const Checkpoint& source,
             const Checkpoint& target) {
  Speller speller(names, renamings);
  speller.respell_scopes(source.traits().separator, target.traits().separator);
  speller.respell_leaves();
}

}  // namespace tensorgraft::matching
