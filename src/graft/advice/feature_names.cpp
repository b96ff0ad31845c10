// What the names of a recommender's tables say of the features that they hold.

#include <algorithm>
#include <array>

#include "base/text.h"
#include "graft/advice/advice.h"

namespace tensorgraft {
namespace {

/// Words for the usual features of a recommender. One feature may go by any word of its row.
constexpr auto feature_words = std::to_array<std::string_view>({
    "user uid member customer buyer visitor account",
    "item iid product sku goods movie video article ad",
    "shop store seller merchant vendor brand author publisher",
    "category cate cat genre tag topic",
    "age years birth birthday",
    "gender sex",
    "occupation job profession",
    "city town country region province state location geo zip zipcode",
    "time hour day weekday dow week month season date",
    "device os platform browser",
    "price cost",
});

/// A bit for each row of feature_words that has one of `words`, or 0 if any word is in none.
std::uint32_t kinds_of_features(const std::vector<std::string>& words) {
  std::uint32_t kinds = 0;
  for (const std::string& word : words) {
    const auto has_word = [&](std::string_view row) {
      return std::ranges::count(split(row, ' '), word) > 0;
    };
    const auto row = std::ranges::find_if(feature_words, has_word) - feature_words.begin();
    if (row == std::ssize(feature_words)) return 0;
    kinds |= 1U << row;
  }
  return kinds;
}

}  // namespace

bool are_other_features(const Plan& plan, const Entry& source, const Entry& target) {
  const Layers& from = plan.source_layers();
  const Layers& to = plan.target_layers();
  if (!from.is_named_table(source) || !to.is_named_table(target) || to.has_attention())
    return false;
  const std::vector<std::string> old_words = matching::meaning_of(from.path_of(source)).words;
  const std::vector<std::string> new_words = matching::meaning_of(to.path_of(target)).words;
  std::array<std::vector<std::string>, 2> own;
  std::ranges::set_difference(old_words, new_words, std::back_inserter(own[0]));
  std::ranges::set_difference(new_words, old_words, std::back_inserter(own[1]));
  const std::array kinds{kinds_of_features(own[0]), kinds_of_features(own[1])};
  const auto keeps_name = [&](const Decision* weight) {
    return to.is_named_table(*weight->target) &&
           from.path_of(*weight->source) == to.path_of(*weight->target);
  };
  return kinds[0] != 0 && kinds[1] != 0 && (kinds[0] & kinds[1]) == 0 &&
         std::ranges::count_if(plan.weights, keeps_name) >= 2;
}

}  // namespace tensorgraft
