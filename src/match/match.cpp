#include "tensorgraft/match.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "base/units.h"
#include "checkpoint/naming.h"
#include "match/inference.h"
#include "match/rules/rules.h"
#include "match/rules/rules_text.h"

namespace tensorgraft {
namespace {

using matching::Link;
using matching::Step;

MatchOp op_of(const Link& link, const Link* first) {
  const matching::Recipe& recipe = link.recipe();
  if (link.stacked > 0) return link.sources.size() > 1 ? MatchOp::stack : MatchOp::unstack;
  if (link.sources.size() > 1) return MatchOp::concat;
  if (link.targets.size() > 1 || recipe.has(Step::Kind::slice)) return MatchOp::split;
  const MatchOp before = first != nullptr ? op_of(*first, nullptr) : MatchOp::copy;
  if (before != MatchOp::copy && before != MatchOp::transpose) return before;
  if (recipe.has(Step::Kind::resize)) return MatchOp::resize;
  if (recipe.has(Step::Kind::permute) != (before == MatchOp::transpose)) return MatchOp::transpose;
  return recipe.has(Step::Kind::compute) ? MatchOp::compute : MatchOp::copy;
}

}  // namespace

std::string_view name_of(MatchOp op) {
  constexpr std::array names{"copy",   "transpose", "concat",  "split",
                             "resize", "stack",     "unstack", "compute"};
  return names.at(static_cast<std::size_t>(op));
}

struct Match::State {
  State(const Checkpoint& from, Checkpoint into, const MatchOptions& options)
      : edits(matching::preparation_of(from, into, options)),
        prepared(edits.size()),
        source(apply_edits(from, edits)),
        target(std::move(into)),
        source_model(source, pair_by_labels(source, target)),
        target_model(target),
        links(matching::infer_links(source_model, target_model, options, warnings)),
        rules(matching::rules_for(source_model, target_model, links)),
        unmatched(free_weights_of(target_model)),
        unused(free_weights_of(source_model)),
        link_of(target.all_entries().size()) {
    for (const matching::Rule& rule : rules.sure) edits.push_back(rule.edit);
    for (const Link& link : links) {
      if (!link.is_sure()) continue;
      for (const matching::Weight* weight : link.targets) {
        link_of[weight->entry - target.all_entries().data()] = &link;
        if (!weight->entry->implied) ++matched;
      }
    }
    for (const MatchChoice& choice : rules.choices)
      warnings.push_back(
          formatted("{}: {}", matching::summary_of(choice.targets), choice.question));
  }

  /// Calls `visit` with a target, its sources, the op, the evidence and the caveats.
  template <typename Visit>
  void for_each_pair(const Visit& visit) const {
    if (matched == 0) return;
    const auto link_to = [&](const Entry* entry) {
      return entry == nullptr ? nullptr : link_of[entry - target.all_entries().data()];
    };
    std::vector<const Entry*> sources;
    for (const Entry& entry : target.entries()) {
      sources.clear();
      const std::string& leader = leader_of(entry);
      if (const Link* link = link_to(leader.empty() ? &entry : target.find(leader))) {
        for (const matching::Weight* weight : link->sources) {
          const Entry* own = weight->entry;
          if (!leader.empty())
            own = source.find(companion_name(entry.name, leader, own->name).value_or(""));
          if (own != nullptr) sources.push_back(own);
        }
        const std::string_view evidence = link->transform->evidence;
        if (sources.size() != link->sources.size()) continue;
        const Link* first = link->original != nullptr ? link_to(link->original->entry) : nullptr;
        visit(entry, sources, op_of(*link, first),
              leader.empty() ? evidence : "follows its variable", link->transform->questions);
      } else if (entry.role == Role::optimizer || entry.role == Role::step) {
        sources.push_back(source.find(entry.name));
        if (sources[0] != nullptr) visit(entry, sources, MatchOp::copy, "the same name", {});
      }
    }
  }

  std::vector<Edit> edits;
  /// How many of them come before the inferred ones.
  std::size_t prepared;
  Checkpoint source;
  Checkpoint target;
  matching::Model source_model;
  matching::Model target_model;
  std::vector<std::string> warnings;
  matching::Links links;
  matching::RuleSet rules;
  std::vector<std::string> unmatched;
  std::vector<std::string> unused;
  /// For each entry of the target.
  std::vector<const Link*> link_of;
  std::size_t matched = 0;
};

Match::Match(const Checkpoint& source, const Checkpoint& target, const MatchOptions& options)
    : state_(std::make_shared<const State>(source, target, options)) {}

std::vector<MatchedPair> Match::pairs() const {
  std::vector<MatchedPair> pairs;
  state_->for_each_pair([&](const Entry& target, const std::vector<const Entry*>& sources,
                            MatchOp op, std::string_view evidence,
                            std::span<const matching::Question> questions) {
    pairs.push_back({target.name, {}, op, std::string(evidence)});
    for (const matching::Question& question : questions)
      pairs.back().caveats.push_back(question.text);
    for (const Entry* source : sources) pairs.back().sources.push_back(source->name);
  });
  return pairs;
}

const std::vector<MatchCandidate>& Match::candidates() const { return state_->rules.candidates; }
const std::vector<MatchChoice>& Match::choices() const { return state_->rules.choices; }
const std::vector<std::string>& Match::unmatched() const { return state_->unmatched; }
const std::vector<std::string>& Match::unused() const { return state_->unused; }
const std::vector<std::string>& Match::warnings() const { return state_->warnings; }
const std::vector<Edit>& Match::edits() const { return state_->edits; }
bool Match::empty() const { return state_->matched == 0; }

std::vector<Edit> Match::edits_with(std::span<const MatchChoice::Option> options) const {
  std::vector<Edit> all = edits();
  auto first = static_cast<std::ptrdiff_t>(state_->prepared);
  for (const MatchChoice::Option& option : options) {
    all.insert(all.begin() + first, option.first.begin(), option.first.end());
    all.insert(all.end(), option.last.begin(), option.last.end());
    first += std::ssize(option.first);
  }
  return all;
}

std::string Match::summary() const {
  return formatted("{} of {} matched, with {}", with_commas(state_->matched),
                   counted(state_->matched + unmatched().size(), "target weight"),
                   counted(state_->rules.sure.size(), "rule"));
}

std::string Match::rules() const {
  return matching::rules_text(*this, state_->source, state_->target,
                              std::span(state_->edits).first(state_->prepared), state_->rules);
}

std::string Match::render(Rendering rendering) const {
  if (rendering != Rendering::json) return rules();
  JsonWriter json;
  json.begin_object().key("pairs").begin_array();
  state_->for_each_pair([&](const Entry& target, const std::vector<const Entry*>& sources,
                            MatchOp op, std::string_view evidence,
                            std::span<const matching::Question> /*questions*/) {
    json.begin_object().key("target").string(target.name).key("sources").begin_array();
    for (const Entry* source : sources) json.string(source->name);
    json.end().key("op").string(name_of(op)).key("evidence").string(evidence).end();
  });
  json.end().key("candidates").begin_array();
  for (const MatchCandidate& candidate : candidates()) {
    json.begin_object().key("targets").strings(candidate.targets);
    json.key("sources").strings(candidate.sources).key("doubt").string(candidate.doubt);
    json.key("when").string(candidate.when).end();
  }
  json.end().key("choices").begin_array();
  for (const MatchChoice& choice : choices()) {
    json.begin_object()
        .key("targets")
        .strings(choice.targets)
        .key("question")
        .string(choice.question)
        .key("options")
        .begin_array();
    for (const MatchChoice::Option& option : choice.options) {
      std::string text;
      for (const Edit& edit : edits_with({&option, 1})) text += matching::line_of(edit) + "\n";
      json.begin_object().key("when").string(option.when).key("rules").string(text).end();
    }
    json.end().end();
  }
  json.end().key("unmatched").strings(unmatched()).key("unused").strings(unused());
  return json.key("warnings").strings(warnings()).key("rules").string(rules()).end().finish();
}

}  // namespace tensorgraft
