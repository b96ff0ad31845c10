// The edit that makes or replaces tensors by a formula.

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <unordered_map>
#include <unordered_set>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "checkpoint/lineage.h"
#include "edit/compute/formula.h"
#include "edit/rearrange.h"
#include "edit/results.h"
#include "edit/verbs.h"
#include "kernels/numbers.h"

namespace tensorgraft::edits {
namespace {

/// Makes the names of all inputs, and of the result, from each name that one pattern matches.
class SharedCaptures {
 public:
  /// Throws invalid_argument unless `texts[driver]` has every capture that the others have.
  SharedCaptures(std::span<const std::string> texts, std::size_t driver) : pattern_(texts[driver]) {
    for (const std::string& text : texts) {
      Follower& follower = followers_.emplace_back();
      if (text == texts[driver]) continue;
      follower.name.emplace(text, pattern_, Template::Kind::one_to_one);
      const auto has_range = [](const PatternToken& token) {
        return token.least > 0 || token.most != PatternToken{}.most;
      };
      if (std::ranges::any_of(parse_pattern(text, true), has_range)) follower.range.emplace(text);
    }
  }

  Pattern& pattern() { return pattern_; }

  /// One for each text. Empty when a range in one of them leaves `matched` out.
  std::vector<std::string> names_for(const std::string& matched) {
    pattern_.matches(matched);
    std::vector<std::string> names;
    for (auto& [name, range] : followers_) {
      names.push_back(name ? name->name() : matched);
      if (range && !range->matches(names.back())) return {};
    }
    return names;
  }

 private:
  struct Follower {
    std::optional<Template> name{};
    std::optional<Pattern> range{};
  };

  Pattern pattern_;
  std::vector<Follower> followers_;
};

/// The driver is the first text that has all the captures of the others. Null when the formula has
/// no inputs and its result is a plain name.
std::unique_ptr<SharedCaptures> share_captures(std::span<const std::string> texts) {
  const auto is_literal = [](const PatternToken& token) {
    return token.kind == PatternToken::Kind::literal;
  };
  if (texts.size() == 1 && std::ranges::all_of(parse_pattern(texts[0], true), is_literal))
    return nullptr;
  std::string first_cause;
  for (std::size_t driver = 0; driver < texts.size(); ++driver) {
    try {
      return std::make_unique<SharedCaptures>(texts, driver);
    } catch (const Error& error) {
      if (driver == 0) first_cause = error.cause();
    }
  }
  throw invalid_argument("no pattern has all the captures of the others: {}", first_cause);
}

/// Both dtypes must be floating, or both integers.
DType wider_of(DType one, DType other) {
  if (info(one).cell_bytes != info(other).cell_bytes)
    return info(one).cell_bytes > info(other).cell_bytes ? one : other;
  if (one == other) return one;
  return is_floating(one) ? DType::float32 : DType::int64;
}

/// A floating dtype counts as wider than any integer, and numbers do not count.
DType dtype_of_result(const Formula& formula, std::span<const Tensor> inputs,
                      const Entry* replaced) {
  std::optional<DType> floating;
  std::optional<DType> integer;
  for (const Tensor& input : inputs) {
    const DType dtype = input.dtype();
    if (is_floating(dtype)) floating = wider_of(floating.value_or(dtype), dtype);
    if (is_plain_integer(dtype)) integer = wider_of(integer.value_or(dtype), dtype);
  }
  const DType old = replaced != nullptr ? replaced->tensor.dtype() : DType::float32;
  if (inputs.empty() && (is_floating(old) || is_plain_integer(old))) return old;
  return floating.value_or(integer && !formula.makes_tensors() ? *integer : DType::float32);
}

class Computation {
 public:
  explicit Computation(const EditCall& call)
      : editor_(call.editor), overflow_(call.overflow), formula_(call.arguments[1]) {
    for (const Entry& entry : editor_.entries()) by_name_.emplace(entry.name, &entry);
  }

  const Formula& formula() const { return formula_; }

  /// `names` has those of the inputs, and then that of the result.
  void add(const std::string& matched, std::span<const std::string> names) {
    std::vector<const Entry*> inputs;
    for (const std::string& name : names.first(names.size() - 1)) {
      if (inputs.emplace_back(find(name)) != nullptr) continue;
      incomplete_.emplace_back(matched, name);
      return;
    }
    for (const Entry* input : inputs) used_.insert(input->name);
    results_.push_back(within_tensor(names.back(), [&] { return result(names.back(), inputs); }));
    // A scale or a factor that has gone into its weight no longer serves it.
    for (const Entry* input : inputs) {
      if (input->variable == names.back() && leader_of(*input).empty())
        absorbed_.insert(input->name);
    }
  }

  void finish() {
    // With `[*] + [b.*]`, the first pattern also matches what the second one takes.
    for (const auto& [matched, missing] : incomplete_) {
      if (used_.contains(matched) || find(matched)->implied) continue;
      throw not_found("there is no tensor {} to go with {}", in_quotes(missing), in_quotes(matched))
          .with_hint(
              "Each tensor that the first pattern matches gets a result, so narrow that pattern, "
              "or put first the one that picks the tensors");
    }
    if (results_.empty()) throw not_found("it matches no tensor that has all its inputs");
    tie_implied_names(editor_.entries(), results_);
    store_results(editor_, std::move(results_));
    editor_.change_values([&](Entry& entry) {
      if (absorbed_.contains(entry.name)) detach(entry);
      return false;
    });
  }

 private:
  /// Equal for the names of one tensor.
  using Identity = std::pair<std::uint32_t, const Entry*>;

  const Entry* find(std::string_view name) const {
    const auto found = by_name_.find(name);
    return found != by_name_.end() ? found->second : nullptr;
  }

  Entry result(const std::string& name, std::span<const Entry* const> inputs) {
    std::vector<Tensor> tensors;
    std::vector<Identity> identities;
    for (const Entry* input : inputs) {
      if (input->tensor.impl().has_scales() || !is_real(input->tensor.dtype())) {
        throw invalid_argument(
            "{} is {}, which holds no plain numbers. Leave it out, or --dequantize it first",
            in_quotes(input->name), name_of(input->tensor.dtype()));
      }
      tensors.push_back(input->tensor);
      identities.emplace_back(input->tie, input->tie != 0 ? nullptr : input);
    }
    const Entry* replaced = find(name);
    const DType dtype = dtype_of_result(formula_, tensors, replaced);
    const bool is_exact = !is_floating(dtype) || dtype == DType::float64;
    const Expression values = formula_.bind(tensors, is_exact ? DType::float64 : DType::float32);
    Entry entry = replaced != nullptr ? *replaced : new_entry(name, values.shape(), inputs);
    Tensor tensor = evaluate(values, dtype, rounding_for(entry, dtype, overflow_));
    if (entry.tie != 0)
      tensor = tied_results_.try_emplace({entry.tie, std::move(identities)}, tensor).first->second;
    return computed(std::move(entry), std::move(tensor), inputs);
  }

  /// Its axes mean what those of an input of its shape do.
  static Entry new_entry(const std::string& name, const Shape& shape,
                         std::span<const Entry* const> inputs) {
    Entry entry{.name = name, .tensor = zeros(DType::float32, shape), .origin = name};
    const auto like = std::ranges::find(inputs, shape, [](auto* in) { return in->tensor.shape(); });
    if (like != inputs.end())
      change_facts(entry, [&](Facts& facts) { facts.axes = facts_of(**like).axes; });
    return entry;
  }

  Editor& editor_;
  Overflow overflow_;
  Formula formula_;
  std::unordered_map<std::string_view, const Entry*> by_name_;
  std::vector<Entry> results_;
  /// Tied names that are computed from the same tensors get one result.
  std::map<std::pair<std::uint32_t, std::vector<Identity>>, Tensor> tied_results_;
  /// A matched name, and an input that it lacks.
  std::vector<std::pair<std::string, std::string>> incomplete_;
  std::unordered_set<std::string> used_;
  /// The scales and factors that were multiplied into their weights.
  std::unordered_set<std::string> absorbed_;
};

}  // namespace

void compute(const EditCall& call) {
  Computation computation(call);
  std::vector<std::string> texts = computation.formula().patterns();
  texts.push_back(call.arguments[0]);
  if (const std::unique_ptr<SharedCaptures> captures = share_captures(texts)) {
    for (const std::size_t position : matched_entries(call.editor, captures->pattern())) {
      const std::string& matched = call.editor.entries()[position].name;
      const std::vector<std::string> names = captures->names_for(matched);
      if (!names.empty()) computation.add(matched, names);
    }
  } else {
    const Pattern none("");
    computation.add("", std::array{Template(texts[0], none, Template::Kind::one_to_one).name()});
  }
  computation.finish();
}

}  // namespace tensorgraft::edits
