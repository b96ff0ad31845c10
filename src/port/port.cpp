#include "port/port.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/lookup.h"
#include "match/inference.h"
#include "match/rules/rules_text.h"
#include "port/completion.h"
#include "port/perturbation.h"
#include "port/search/search.h"
#include "tensorgraft/edit.h"
#include "tensorgraft/graft.h"

namespace tensorgraft::porting {
namespace {

/// Globs that match just `names`. One such as `*.bias` stands for many, if it matches no others.
std::vector<std::string> globs_for(const std::vector<std::string>& names, const Checkpoint& model) {
  const std::set<std::string_view> wanted(names.begin(), names.end());
  std::vector<std::string> globs;
  for (const std::string& name : names) {
    if (first_match(globs, name) != nullptr) continue;
    const std::string ending = "*" + escape_glob(name.substr(name.find_last_of("0123456789") + 1));
    const bool is_exact = std::ranges::all_of(model.entries(), [&](const Entry& entry) {
      return wanted.contains(entry.name) || !glob_matches(ending, entry);
    });
    globs.push_back(is_exact ? ending : escape_glob(name));
  }
  return globs;
}

bool has_dtype(const Checkpoint& checkpoint, std::initializer_list<DType> dtypes) {
  return std::ranges::any_of(checkpoint.entries(), [&](const Entry& entry) {
    return std::ranges::count(dtypes, entry.tensor.dtype()) > 0;
  });
}

/// Arithmetic on 16-bit weights would round, as when a norm is stored less one.
std::vector<Edit> widening_of(const Checkpoint& source) {
  if (!has_dtype(source, {DType::float16, DType::bfloat16}) || has_dtype(source, {DType::float64}))
    return {};
  return {{"cast", {"float32"}}};
}

void append_edits(std::span<const matching::Rule> rules, std::vector<Edit>& edits) {
  for (const matching::Rule& rule : rules) edits.push_back(rule.edit);
}

/// The weights on the way of a failed search for which the reference has nothing.
std::vector<std::string> sourceless_in(const Outcome& best) {
  std::vector<std::string> names;
  for (const auto& [site, is_right] : best.visits) {
    if (site->main().is_free() && !site->is_buffer && site != best.visits.back().site)
      names.push_back(site->main().entry->name);
  }
  return names;
}

/// Searches for the links, turns them into rules, and proves those by running both models.
class Porter {
 public:
  /// The search sees the reference with the `perturbation`, and the proof as it is.
  Porter(Runner& reference, Runner& model, std::optional<double> tolerance,
         std::vector<Entry> perturbation)
      : reference_(reference),
        model_(model),
        given_tolerance_(tolerance),
        perturbation_(std::move(perturbation)),
        target_(model.weights()),
        prepared_(matching::preparation_of(reference.weights(), target_, {})),
        widening_(widening_of(reference.weights())),
        source_(prepare(perturbed(reference.weights(), perturbation_))),
        source_model_(source_),
        target_model_(target_) {
    std::vector<std::string> notes;
    matched_ = matching::infer_links(source_model_, target_model_, {.use_values = false}, notes);
  }

  Port run() {
    Port first = attempt(0);
    if (!is_input_weak_ || !reference_.has_input(1)) return first;
    // An input of zeros, or of one token again and again, lets wrong weights pass.
    Port second = attempt(1);
    second.trials += first.trials;
    return second;
  }

 private:
  Checkpoint prepare(const Checkpoint& weights) const {
    return apply_edits(apply_edits(weights, widening_), prepared_);
  }

  Trace record_reference(std::size_t input) {
    reference_.assign(perturbation_);
    Trace trace = reference_.record(input, false);
    reference_.reset();
    return trace;
  }

  /// Gives the model the weights that the match is sure of, and leaves all weights free to be
  /// linked.
  void start_from_match(Loader& loader) {
    model_.reset();
    Links links = matched_;
    std::erase_if(links,
                  [](const Link& link) { return !link.is_sure() || link.original != nullptr; });
    loader.load(links);
    for (const matching::Model* model : {&source_model_, &target_model_}) {
      for (matching::Layer* layer : model->layers()) {
        for (Weight& weight : layer->weights) weight.is_taken = false;
      }
    }
  }

  /// Searches with one input, and proves the result with the user's and with the next.
  Port attempt(std::size_t input) {
    Port result;
    Loader loader(model_);
    start_from_match(loader);
    const Trace wanted = record_reference(input);
    if (!perturbation_.empty() && std::ranges::any_of(outputs_of(wanted), &Activation::has_nan))
      return {"the reference makes NaN with other weights"};
    const Trace plan = model_.record(input, false);
    const Tolerance tolerance = tolerance_for(wanted, plan, given_tolerance_);
    result.tolerance = tolerance.at(plan.depths().back());
    Sites sources(source_model_, wanted);
    Sites targets(target_model_, plan, true);
    Pairings pairings({&source_model_, &target_model_}, {&sources, &targets}, matched_);
    Problem problem{model_, input, {&wanted, &plan}, sources, targets, pairings, loader, tolerance};
    const bool are_comparable =
        compare_outputs(outputs_of(wanted), outputs_of(plan), 0).are_comparable;
    Outcome best = are_comparable ? search(problem, result.trials) : Outcome();
    count_layers(best, targets, result);
    if (!best.agrees) result.objection = "no weights were found that make the outputs agree";
    if (!best.agrees && !perturbation_.empty()) return result;

    result.untested = complete(best.links, matched_, target_model_, targets);
    const matching::RuleSet rules = matching::rules_for(source_model_, target_model_, best.links);
    const Checkpoint weights = apply(rules.sure, loader, result);
    if (!best.agrees) {
      result.sourceless = sourceless_in(best);
      result.comparison = compare(reference_, model_, weights, input, given_tolerance_);
      return result;
    }
    result.objection = objection_to({&source_model_, &target_model_}, sources, targets, wanted);
    if (result.ok()) prove(weights, input, wanted, result);
    is_input_weak_ = !result.ok();
    if (result.ok()) add_rules(rules.sure, result);
    return result;
  }

  /// Compares the outputs for the user's input, and for one that the search has not seen. `wanted`
  /// is the reference's run for the search's `input`.
  void prove(const Checkpoint& weights, std::size_t input, const Trace& wanted, Port& result) {
    for (const std::size_t other : {std::size_t{0}, input + 1}) {
      if (!reference_.has_input(other)) continue;
      const std::vector<Activation> outputs =
          other == input && perturbation_.empty() ? outputs_of(wanted) : reference_.run(other, {});
      result.errors.push_back(
          compare_outputs(outputs, model_.run(other, {}), result.tolerance).error);
      if (result.errors.back() <= result.tolerance) continue;
      result.comparison = compare(reference_, model_, weights, other, given_tolerance_);
      result.objection = "the outputs agree for the input of the search, but not for another";
      return;
    }
  }

  /// Adds the text of the rules, and the options that graft needs beside them.
  void add_rules(const std::vector<matching::Rule>& rules, Port& result) const {
    const auto computes = [](const matching::Rule& rule) { return rule.edit.verb == "compute"; };
    std::vector<Edit> first = prepared_;
    if (!first.empty() || std::ranges::any_of(rules, computes))
      first.insert(first.begin(), widening_.begin(), widening_.end());
    result.rules = matching::sure_rules_text(first, rules);
    result.has_rules = true;
    result.rule_count = first.size() + rules.size();
    result.exclude = globs_for(result.kept, target_);
    result.accept = checks_of_graft(rules, result.exclude);
  }

  static void count_layers(const Outcome& best, const Sites& targets, Port& result) {
    const auto last = std::ranges::find(best.visits.rbegin(), best.visits.rend(), true,
                                        &Outcome::Visit::is_right);
    result.layers = std::ranges::count_if(
        targets.all(), [&](const Site& site) { return targets.first_use(&site.main()) == &site; });
    result.reached = best.agrees ? result.layers
                                 : std::min<std::size_t>(best.visits.rend() - last, result.layers);
  }

  /// Why outputs that agree still do not prove all weights. Empty if they do.
  static std::string objection_to(const Sides<const matching::Model*>& models, const Sites& sources,
                                  const Sites& targets, const Trace& wanted) {
    if (const Site* idle = idle_attention(sources, wanted)) {
      return formatted(
          "these inputs do not test the attention after {}; give a sequence of several different "
          "tokens",
          in_quotes(idle->module));
    }
    const std::vector<std::string> open = open_weights(models, targets);
    if (open.empty()) return "";
    return formatted(
        "the outputs agree, but do not show the source of {}; give inputs that reach those",
        some_of(open));
  }

  /// graft cannot know what the runs have proved, so it may still ask.
  std::vector<std::string> checks_of_graft(std::span<const matching::Rule> rules,
                                           const std::vector<std::string>& exclude) const {
    GraftOptions options{prepared_};
    append_edits(rules, options.edits);
    options.exclude = exclude;
    const Graft graft(reference_.weights(), target_, options);
    // A fine-tune may open another check of the same kind, which must stay open.
    std::set<std::string> accept;
    for (const Check& check : graft.checks()) {
      if (check.tensors.empty()) accept.insert(check.kind);
      for (const std::string& tensor : check.tensors) accept.insert(check.kind + "=" + tensor);
    }
    return {accept.begin(), accept.end()};
  }

  /// Fills the model through the rules themselves, so that the proof is theirs. Returns its
  /// weights.
  Checkpoint apply(std::span<const matching::Rule> rules, Loader& loader, Port& result) {
    std::vector<Edit> edits;
    append_edits(rules, edits);
    const Checkpoint made = apply_edits(prepare(reference_.weights()), edits);
    std::vector<Entry> entries(target_.entries().begin(), target_.entries().end());
    std::vector<Entry> changed;
    std::set<std::uint32_t> ties;
    for (Entry& entry : entries) {
      const Weight* weight = target_model_.weight_of(target_.at(entry.name));
      if (weight == nullptr || weight->is_free()) {
        if (weight != nullptr) loader.reset(*weight);
        result.kept.push_back(entry.name);
        continue;
      }
      ++result.filled;
      // The rules give tied weights only one of their names.
      const Entry* found = made.find(entry.name);
      if (found == nullptr || (entry.tie != 0 && !ties.insert(entry.tie).second)) continue;
      entry.tensor = found->tensor;
      changed.push_back(entry);
    }
    model_.assign(changed);
    result.unused = matching::free_weights_of(source_model_);
    return Checkpoint(std::move(entries));
  }

  Runner& reference_;
  Runner& model_;
  std::optional<double> given_tolerance_;
  std::vector<Entry> perturbation_;
  Checkpoint target_;
  std::vector<Edit> prepared_;
  std::vector<Edit> widening_;
  Checkpoint source_;
  matching::Model source_model_;
  matching::Model target_model_;
  Links matched_;
  /// Whether the last search ended well and the proof did not, so that another input may do better.
  bool is_input_weak_ = false;
};

}  // namespace

Port port(Runner& reference, Runner& model, std::optional<double> tolerance) {
  std::size_t trials = 0;
  const auto run = [&](std::vector<Entry> perturbation) {
    Port found = Porter(reference, model, tolerance, std::move(perturbation)).run();
    found.trials = trials += found.trials;
    return found;
  };
  std::vector<Entry> perturbation = perturbation_of(reference.weights(), reference.parameters());
  Port found = run(perturbation);
  if (found.ok() || perturbation.empty()) return found;
  found = run({});
  if (!found.ok()) return found;

  // The port may lack a weight that does nothing so far, such as a bias of zeros. In a fine-tune
  // that one may matter, so graft is left to ask.
  const auto is_unused = [&](const Entry& entry) {
    return std::ranges::count(found.unused, entry.name) > 0;
  };
  if (std::erase_if(perturbation, is_unused) > 0) {
    found = run(perturbation);
    std::erase_if(found.accept, [](const std::string& one) { return one.starts_with("unused"); });
    if (found.ok()) return found;
    found = run({});
  }
  found.rules.clear();
  found.has_rules = false;
  return found;
}

}  // namespace tensorgraft::porting
