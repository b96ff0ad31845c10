#include <gtest/gtest.h>

#include <algorithm>

#include "edit/verbs.h"

namespace tensorgraft {
namespace {

/// How many entries the rules were shown in all, with one rule for each of `count` tensors.
std::size_t entries_shown(std::size_t count, const Edit& form) {
  const auto numbered = [](std::string text, std::size_t number) {
    const std::size_t at = text.find('#');
    return at == std::string::npos ? text : text.replace(at, 1, std::to_string(number));
  };
  std::vector<Entry> entries;
  for (std::size_t i = 0; i < count; ++i)
    entries.push_back({numbered("m.#.w", i), Tensor::spec(DType::float32, {2, 4})});
  Editor editor{Checkpoint(std::move(entries))};
  const Verb& verb =
      *std::ranges::find(verbs(), form.verb, [](const Verb& one) { return one.syntax.verb; });
  std::size_t shown = 0;
  for (std::size_t i = 0; i < count; ++i) {
    std::vector<std::string> arguments;
    for (const std::string& argument : form.arguments) arguments.push_back(numbered(argument, i));
    const EditCall call{editor, arguments, Overflow::fail};
    editor.focus(prefix_of(verb.scope, call));
    shown += editor.entries().size();
    verb.apply(call);
  }
  return shown;
}

TEST(Focus, KeepsARuleForEachTensorLinear) {
  for (const Edit& form : std::vector<Edit>{{"rename", {"m.#.w", "n.#"}},
                                            {"move", {"m.#", "n.#"}},
                                            {"sub", {R"(^m\.#\.w$)", "n#"}},
                                            {"drop", {"m.#.*"}},
                                            {"cast", {"m.#.w=float16"}},
                                            {"transpose", {"m.#.w"}},
                                            {"split", {"m.#.w", "1", "m.#.{a,b}"}}}) {
    EXPECT_LT(entries_shown(10'000, form), 100 * 10'000) << form.verb;
  }
}

TEST(Focus, TakesOnlyWhatARegularExpressionMustStartWith) {
  Editor editor{Checkpoint(std::vector<Entry>())};
  for (const auto& [regex, start] :
       std::vector<std::pair<std::string, std::string>>{{R"(^ab\.c$)", "ab.c"},
                                                        {"^abc?", "ab"},
                                                        {"^ab.c", "a"},
                                                        {"^ab|c", ""},
                                                        {"abc", ""},
                                                        {"^(?i)ab", ""}}) {
    EXPECT_EQ(prefix_of(Scope::regex, {editor, {&regex, 1}, Overflow::fail}), start) << regex;
  }
}

}  // namespace
}  // namespace tensorgraft
