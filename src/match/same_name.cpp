#include "match/same_name.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/hash_index.h"
#include "base/names.h"
#include "edit/wrappers.h"
#include "match/form.h"
#include "match/numbered.h"
#include "match/vocabulary.h"

namespace tensorgraft::matching {
namespace {

/// Each probe, and each pair of scopes that one suggests, costs a pass over the names.
constexpr std::size_t probes_per_round = 24;
constexpr std::size_t most_rivals = 6;
constexpr int most_rounds = 16;

/// PEFT keeps a trained copy of a module beside the original.
constexpr std::string_view trained_copy = "modules_to_save";

/// The path in one spelling, with a dot after every segment: `layer_3/Dense` is `layer.3.dense.`.
std::string key_of(std::string_view path) {
  std::string key;
  key.reserve(path.size() + 2);
  bool names_adapter = false;
  for (std::size_t start = 0, end = 0; start < path.size(); start = end + 1) {
    for (end = start; end < path.size() && !is_separator(path[end]);) ++end;
    const std::string_view segment = path.substr(start, end - start);
    if (std::exchange(names_adapter, segment == trained_copy) || names_adapter ||
        is_wrapper(segment) || segment == "base_layer" || segment == "original_module") {
      continue;
    }
    for (std::size_t at = 0; at < segment.size(); ++at) {
      const char c = segment[at];
      if (c == '_' || c == '-') continue;
      if (is_digit(c) && !key.empty() && key.back() != '.' && !is_digit(segment[at - 1]))
        key += '.';
      key += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    }
    key += '.';
  }
  return key;
}

struct Named {
  std::string key;
  Layer* layer;
  /// Another layer of the target has the same key, as `fc1` and `fc_1` do.
  bool is_ambiguous = false;
};

std::vector<Named> named_layers(const Model& model) {
  std::vector<Named> named;
  named.reserve(model.layers().size());
  for (Layer* layer : model.layers()) named.push_back({key_of(layer->path), layer});
  return named;
}

/// The guess that what lies below one scope of the source lies below one of the target.
struct Scopes {
  std::string_view source;
  std::string_view target;

  auto operator<=>(const Scopes&) const = default;
};

struct Trial {
  Scopes scopes;
  std::vector<std::pair<Layer*, Layer*>> pairs{};
  bool holds = false;
};

bool shapes_allow(Layer& source, Layer& target) {
  const Leaf leaf = source.has(target.main().leaf) ? target.main().leaf : source.main().leaf;
  Weight* from = &source.weights[static_cast<std::size_t>(leaf)];
  Weight* to = &target.weights[static_cast<std::size_t>(leaf)];
  if (to->entry == nullptr) return false;
  return from->shape() == to->shape() || fit({&from, 1}, {&to, 1}, true).has_value();
}

/// Calls `visit` with each run and each member of a run that a key lies in: `h.` and `h.3.`.
template <typename Visit>
void for_each_run(std::string_view key, const Visit& visit) {
  for (std::size_t start = 0, end = 0; start < key.size(); start = end + 1) {
    end = key.find('.', start);
    if (is_digit(key[start])) visit(key.substr(0, start), key.substr(0, end + 1));
  }
}

using Keys = std::vector<std::string_view>;

/// The numbered runs in which equal numbers cannot be trusted: each side has members that the
/// other lacks, or one has more and some that both have do not fit.
std::unordered_set<std::string_view> shifted_runs(const Keys& sources, const Keys& targets,
                                                  const Keys& misfits) {
  std::unordered_map<std::string_view, unsigned> sides_of_member;
  for (const auto& [keys, side] : {std::pair(&sources, 1U), std::pair(&targets, 2U)}) {
    for (const std::string_view key : *keys)
      for_each_run(key, [&, side = side](auto, auto member) { sides_of_member[member] |= side; });
  }
  std::unordered_map<std::string_view, unsigned> sides_with_more;
  for (const auto& [member, sides] : sides_of_member) {
    const std::string_view run = member.substr(0, member.rfind('.', member.size() - 2) + 1);
    if (sides != 3) sides_with_more[run] |= sides;
  }
  std::unordered_set<std::string_view> shifted;
  for (const auto& [run, sides] : sides_with_more) {
    if (sides == 3) shifted.insert(run);
  }
  for (const std::string_view key : misfits) {
    for_each_run(key, [&](auto run, auto) {
      if (sides_with_more.contains(run)) shifted.insert(run);
    });
  }
  return shifted;
}

class SameNameSearch {
 public:
  SameNameSearch(Model& source, Model& target, Links& links)
      : source_(source),
        sources_(named_layers(source)),
        targets_(named_layers(target)),
        links_(links),
        keys_(sources_.size()) {
    for (const Named& named : sources_) {
      const auto [number, is_new] = keys_.add(named.key);
      if (is_new) by_key_.push_back(named.layer);
      if (!is_new) by_key_[number] = the_one_of(by_key_[number], named.layer);
    }
    HashIndex seen(targets_.size());
    for (std::size_t i = 0; i < targets_.size(); ++i) {
      Named& named = targets_[i];
      Named& first = targets_[seen.add(hash_of(named.key), i, [&](std::size_t other) {
        return targets_[other].key == named.key;
      })];
      if (&first != &named && !contains(named.layer->path, trained_copy) &&
          !contains(first.layer->path, trained_copy)) {
        first.is_ambiguous = named.is_ambiguous = true;
      }
    }
  }

  void run() {
    for (int round = 0; round < most_rounds; ++round) {
      std::vector<Trial> trials;
      for (const bool narrow : {false, true}) {
        for (const Scopes& scopes : trials.empty() ? guesses(narrow) : std::set<Scopes>()) {
          if (Trial trial = try_out(scopes); trial.holds) trials.push_back(std::move(trial));
        }
      }
      if (trials.empty()) return;
      accept_best(trials);
    }
  }

 private:
  /// Of two source layers with one key. Null when there is no telling.
  static Layer* the_one_of(Layer* a, Layer* b) {
    if (a != nullptr && contains(a->path, trained_copy)) return a;
    return contains(b->path, trained_copy) ? b : nullptr;
  }

  Layer* with_exact_name(const Named& target) const {
    const Entry* entry = source_.checkpoint().find(target.layer->main().entry->name);
    const Weight* weight = entry != nullptr ? source_.weight_of(*entry) : nullptr;
    return weight != nullptr ? weight->layer : nullptr;
  }

  /// From the sources whose names end most like those of a few free targets.
  std::set<Scopes> guesses(bool narrow) {
    std::vector<const Named*> free;
    for (const Named& named : targets_) {
      if (named.layer->is_free() && !any_of(named.layer->concepts, is::adapter))
        free.push_back(&named);
    }
    std::set<Scopes> guesses;
    const std::size_t probes = std::min(probes_per_round, free.size());
    for (std::size_t probe = 0; probe < probes; ++probe) {
      const std::string_view key = free[probe * free.size() / probes]->key;
      const auto explains = [&](const Scopes& guess) {
        return key.starts_with(guess.target) &&
               keys_.find(std::string(guess.source) += key.substr(guess.target.size()));
      };
      if (free.size() > 1000 && std::ranges::any_of(guesses, explains)) continue;
      std::size_t longest = key.empty() ? 0 : 1;
      std::vector<Scopes> best;
      for (const Named& source : sources_) {
        const std::size_t tail = common_tail(source.key, key, ".");
        if (tail < longest) continue;
        if (tail > std::exchange(longest, tail)) best.clear();
        if (best.size() > most_rivals) continue;
        best.push_back({std::string_view(source.key).substr(0, source.key.size() - tail),
                        key.substr(0, key.size() - tail)});
      }
      if (best.size() <= most_rivals) guesses.insert(best.begin(), best.end());
    }
    // Where two models have little in common, one part of them may still agree.
    for (const Scopes& outer : narrow ? std::exchange(guesses, {}) : std::set<Scopes>()) {
      for (const Named& source : sources_) {
        const std::string_view key = source.key;
        const std::size_t end = key.find('.', outer.source.size()) + 1;
        if (!key.starts_with(outer.source) || end == 0 || end == key.size() ||
            is_digit(key[outer.source.size()]) || guesses.size() > 2 * probes_per_round) {
          continue;
        }
        const std::string_view part = key.substr(outer.source.size(), end - outer.source.size());
        guesses.insert(
            {key.substr(0, end), *parts_.insert(std::string(outer.target) += part).first});
      }
    }
    std::erase_if(guesses, [&](const Scopes& scopes) { return settled_.contains(scopes); });
    return guesses;
  }

  Trial try_out(const Scopes& scopes) const {
    Keys sources;
    Keys targets;
    Keys misfits;
    Keys paired;
    Trial trial{scopes};
    std::size_t source_count = 0;
    std::size_t target_count = 0;

    for (const Named& source : sources_) {
      if (!source.key.starts_with(scopes.source)) continue;
      sources.push_back(std::string_view(source.key).substr(scopes.source.size()));
      if (source.layer->is_essential()) ++source_count;
    }
    std::string wanted(scopes.source);
    for (const Named& target : targets_) {
      if (!target.key.starts_with(scopes.target)) continue;
      const std::string_view rest =
          targets.emplace_back(std::string_view(target.key).substr(scopes.target.size()));
      if (target.layer->is_essential()) ++target_count;
      wanted.replace(scopes.source.size(), std::string::npos, rest);
      const std::optional<std::size_t> number = keys_.find(wanted);
      Layer* source = number ? by_key_[*number] : nullptr;
      if (number && (source == nullptr || target.is_ambiguous)) source = with_exact_name(target);
      if (source == nullptr || !target.layer->is_free()) continue;
      if (shapes_allow(*source, *target.layer) || differ_in_vocabulary(*source, *target.layer)) {
        trial.pairs.emplace_back(source, target.layer);
        paired.push_back(rest);
      } else {
        misfits.push_back(rest);
      }
    }

    std::size_t shifted_pairs = 0;
    if (!paired.empty() && paired.size() < std::max(sources.size(), targets.size())) {
      const auto shifted = shifted_runs(sources, targets, misfits);
      const auto is_shifted = [&](std::string_view key) {
        bool found = false;
        for_each_run(key, [&](auto run, auto) { found |= shifted.contains(run); });
        return found;
      };
      std::size_t next = 0;
      shifted_pairs = std::erase_if(
          trial.pairs, [&](auto&) { return !shifted.empty() && is_shifted(paired[next++]); });
    }
    const std::size_t agreeing = trial.pairs.size() + shifted_pairs;
    const std::size_t smaller = std::min(source_count, target_count);
    // A few names agree by chance, unless they are much of what a model has.
    const std::size_t all = std::min(sources_.size(), targets_.size());
    bool is_enough = agreeing >= many_same_names || (agreeing >= 3 && 4 * agreeing >= all) ||
                     (scopes.source.empty() && scopes.target.empty()) ||
                     agreeing + misfits.size() == all;
    // Blocks have the same names inside, so which is which is for their structure to tell.
    const auto is_numbered = [](std::string_view scope) {
      return std::ranges::any_of(scope, is_digit);
    };
    if (is_numbered(scopes.source) || is_numbered(scopes.target) || likeness(scopes) < 0)
      is_enough &= 2 * agreeing >= all;
    trial.holds = !trial.pairs.empty() && is_enough &&
                  misfits.size() <= std::max<std::size_t>(1, agreeing / 3) &&
                  5 * (agreeing + misfits.size()) >= 3 * smaller;
    return trial;
  }

  /// How much the names of the two scopes themselves have in common.
  static int likeness(const Scopes& scopes) {
    const Meaning source = meaning_of(scopes.source);
    const Meaning target = meaning_of(scopes.target);
    if (contradict(source.concepts, target.concepts)) return -1;
    int shared = std::popcount(source.concepts & target.concepts);
    for (const std::string& word : source.words)
      shared += static_cast<int>(std::ranges::count(target.words, word));
    return shared;
  }

  void accept_best(const std::vector<Trial>& trials) {
    const auto merit = [](const Trial& trial) {
      return std::pair(trial.pairs.size(), likeness(trial.scopes));
    };
    const Trial& best = *std::ranges::max_element(trials, {}, merit);
    bool is_contested = false;
    for (const Trial& other : trials) {
      if (&other == &best || other.scopes.target != best.scopes.target ||
          merit(other) != merit(best)) {
        continue;
      }
      is_contested = true;
      settled_.insert(other.scopes);
    }
    settled_.insert(best.scopes);
    const bool is_repeat = !best.pairs[0].first->is_free();
    if (is_contested || (is_repeat && !is_second_copy(best))) return;
    if (first_size_ == 0) first_size_ = best.pairs.size();
    const std::size_t first = links_.size();
    for (const auto& [source, target] : best.pairs) link_layers(*source, *target);
    for (Link& link : std::span(links_).subspan(is_repeat ? first : links_.size()))
      link.own_transform().caveats.emplace_back(
          "the target has this network twice, and both are filled alike");
  }

  /// Of a whole network, as in a student and its teacher, where the source has only one.
  bool is_second_copy(const Trial& trial) const {
    const auto is_in_its_place = [&](const Named& source) {
      return source.key.starts_with(trial.scopes.target);
    };
    const bool is_large = trial.pairs.size() >= many_same_names ||
                          any_of(meaning_of(trial.scopes.target).concepts, is::average);
    return trial.pairs.size() == first_size_ && is_large && likeness(trial.scopes) >= 0 &&
           std::ranges::none_of(sources_, is_in_its_place);
  }

  void link_layers(Layer& source, Layer& target) {
    for (std::size_t leaf = 0; leaf < leaf_count; ++leaf) {
      Weight* from = &source.weights[leaf];
      Weight* to = &target.weights[leaf];
      if (from->entry == nullptr || to->entry == nullptr) continue;
      if (auto transform = transform_for(from, to))
        add(links_, {{from}, {to}, std::move(transform)});
    }
  }

  std::shared_ptr<const Transform> transform_for(Weight* from, Weight* to) {
    std::uint64_t hash = 0;
    for (const Weight* weight : {from, to}) {
      const Layer& layer = *weight->layer;
      for (const std::int64_t size : weight->shape()) hash = mixed(hash, size);
      for (const std::uint64_t fact :
           {std::uint64_t{layer.concepts}, std::uint64_t{layer.own_concepts},
            static_cast<std::uint64_t>(layer.orientation), static_cast<std::uint64_t>(weight->leaf),
            static_cast<std::uint64_t>(weight->dtype()), static_cast<std::uint64_t>(layer.is_bare),
            static_cast<std::uint64_t>(layer.is_orientation_shown)}) {
        hash = mixed(hash, fact + 1);
      }
    }
    const auto [known, is_new] = recipes_.try_emplace(hash);
    if (!is_new) return known->second;
    std::optional<Transform> transform = fit({&from, 1}, {&to, 1}, true);
    if (!transform) return nullptr;
    transform->has_same_name = true;
    transform->evidence = "the same names, apart from scopes, wrappers and spelling";
    return known->second = std::make_shared<const Transform>(std::move(*transform));
  }

  const Model& source_;
  std::vector<Named> sources_;
  std::vector<Named> targets_;
  Links& links_;
  StringTable keys_;
  /// By the number of a source's key. Null for one that several layers have.
  std::vector<Layer*> by_key_;
  std::set<Scopes> settled_;
  /// Keeps the target scopes of narrow guesses alive.
  std::set<std::string> parts_;
  std::size_t first_size_ = 0;
  std::unordered_map<std::uint64_t, std::shared_ptr<const Transform>> recipes_;
};

}  // namespace

void link_same_names(Model& source, Model& target, Links& links) {
  SameNameSearch(source, target, links).run();
}

}  // namespace tensorgraft::matching
