#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <ranges>
#include <set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/lookup.h"
#include "checkpoint/token_rows.h"
#include "formats/folder_files.h"
#include "formats/hub_cache.h"
#include "formats/neighbours.h"
#include "graft/globs.h"
#include "graft/indices/indices.h"
#include "graft/indices/tokenizer.h"
#include "graft/indices/vocabulary.h"
#include "graft/selection.h"
#include "tensor/impl.h"

namespace tensorgraft {
namespace {

using Lengths = VocabularyPair::Both<std::int64_t>;

Lengths lengths_of(const Decision& decision, std::size_t axis) {
  return {decision.from().shape()[axis], decision.size(axis)};
}

/// The axis that a config shows to have tokens.
std::optional<std::size_t> token_axis(const Decision& decision) {
  for (std::size_t axis = 0; decision.has_paired_axes() && axis < decision.from().shape().size();
       ++axis) {
    if (decision.has_tokens(axis)) return axis;
  }
  return std::nullopt;
}

/// Messages and advice quote the side's path, so that is the text without credentials.
VocabularyPair::Side side_in(const std::string& given) {
  const Path path(given);
  return {path.text(), read_vocabulary(hub_cache::resolved(path))};
}

class TokenMover {
 public:
  TokenMover(Plan& plan, const GraftOptions& options)
      : plan_(plan), offsets_(options.vocab_offset, plan.target, "--vocab-offset") {}

  /// The last glob that selects a tensor wins.
  void move_by_options(std::span<const VocabularyChange> changes) {
    std::set<const Decision*> selected;
    for (const VocabularyChange& change : std::views::reverse(changes)) {
      require_matches(plan_.target, {&change.glob, 1}, "--vocab");
      VocabularyPair& pair = pairs_.emplace_back(VocabularyPair::Both<VocabularyPair::Side>{
          side_in(change.old_path), side_in(change.new_path)});
      for (Decision* weight : plan_.weights) {
        if (selecting({&change.glob, 1}, plan_.target, *weight->target) == nullptr ||
            !selected.insert(weight).second)
          continue;
        const std::optional<std::size_t> axis =
            pair.axis_in(weight->from().shape(), weight->shape(), weight->may_resize);
        if (axis && can_resize(weight->from(), weight->target->tensor)) {
          move(*weight, *axis, pair);
          // So few are more likely a file that was misread than a new vocabulary.
          doubt_few_shared_tokens({&weight, 1}, *axis, 10);
        } else {
          weight->cause = Cause::vocabulary;
          weight->flag = pair.sizes();
        }
      }
    }
  }

  void move_by_tokenizers() {
    const std::optional<Path> from = tokenizer_folder_of(plan_.source.traits());
    const std::optional<Path> to = tokenizer_folder_of(plan_.target.traits());
    if (!from || !to || from->text() == to->text()) return;
    std::vector<Decision*> marked;
    std::ranges::copy_if(plan_.weights, std::back_inserter(marked),
                         [](const Decision* one) { return token_axis(*one).has_value(); });
    const bool has_config = !marked.empty();
    std::erase_if(marked, [](const Decision* one) {
      return one->is_proven(*token_axis(*one)) || one->cause != Cause::none;
    });
    if (has_config ? marked.empty() : !pairs_.empty()) return;

    const std::optional<Path> old_file = vocabulary_in(*from);
    const std::optional<Path> new_file = old_file ? vocabulary_in(*to) : std::nullopt;
    if (!old_file || !new_file) return doubt_unread_tokenizers(*from, *to, marked);
    if (are_same_tokenizer(*old_file, *new_file)) return prove_padding(marked, *new_file);
    try {
      VocabularyPair& pair = pairs_.emplace_back(VocabularyPair::Both<VocabularyPair::Side>{
          {{old_file->text(), {read_tokenizer(*old_file)}},
           {new_file->text(), {read_tokenizer(*new_file)}}}});
      for (Decision* weight : marked) move(*weight, token_axis(*weight).value_or(0), pair);
      if (!has_config) move_the_table_that_fits(pair);
      if (!marked.empty()) doubt_few_shared_tokens(marked, token_axis(*marked[0]).value_or(0), 2);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::io) throw;
      if (!marked.empty())
        doubt_tokenizers(marked,
                         formatted("the tokenizers differ, and their tokens cannot be paired: {}",
                                   error.cause()));
    }
  }

  /// An output layer has an index for each token too.
  void follow_moved_axes() {
    for (const auto& [leader, axis, pair] : std::vector(moved_)) {
      if (leader->map_of(axis) != nullptr) follow(*leader, axis, *pair);
    }
    for (const auto& [pair, decisions] : unsure_offsets_) doubt_offsets(decisions);
    doubt_index_tables();
  }

 private:
  struct Moved {
    const Decision* decision;
    std::size_t axis;
    VocabularyPair* pair;
  };

  void move(Decision& decision, std::size_t axis, VocabularyPair& pair) {
    const Lengths lengths = lengths_of(decision, axis);
    const auto readings = pair.readings_for(lengths);
    const std::optional<std::string_view> stated = offsets_.value_for(*decision.target);
    Lengths offsets{};
    bool is_sure = true;
    for (std::size_t side = 0; side < 2; ++side) {
      const std::int64_t spare = lengths[side] - readings[side]->size();
      const std::optional<std::int64_t> known =
          stated                 ? stated_offset(*stated, spare, *readings[side], pair.path(side))
          : token_axis(decision) ? 0
                                 : rows_before_tokens(*decision.target, *readings[side], spare);
      offsets[side] = known.value_or(0);
      is_sure &= known.has_value();
    }
    decision.move_axis(axis, pair.map_for(lengths, offsets));
    moved_.push_back({&decision, axis, &pair});
    if (!is_sure) unsure_offsets_[pair.path(1)].push_back(&decision);
  }

  /// Without a config, only its size shows which table a vocabulary beside the weights is for.
  void move_the_table_that_fits(VocabularyPair& pair) {
    std::vector<PairedAxis> tables;
    for (const auto& [sizes, axes] : plan_.axes().groups()) {
      const auto [from, to] = pair.readings_for({sizes.first, sizes.second});
      const auto fits = [](std::int64_t rows, std::int64_t tokens) {
        return rows >= tokens && rows - tokens <= 2 + (tokens / 50);
      };
      if (!fits(sizes.first, from->size()) || !fits(sizes.second, to->size())) continue;
      std::ranges::copy_if(axes, std::back_inserter(tables), [&](const PairedAxis& axis) {
        return axis.use == AxisUse::rows &&
               !plan_.target_layers().is(axis.target(),
                                         matching::is::position | matching::is::segment);
      });
    }
    if (tables.size() == 1) return move(*tables[0].decision, tables[0].index, pair);
    for (const PairedAxis& table : tables) doubt_unmoved({table.decision}, pair);
  }

  /// One tokenizer on both sides shows that a table has only gained or lost padding.
  static void prove_padding(std::span<Decision* const> marked, const Path& file) {
    std::optional<std::int64_t> tokens;
    for (Decision* weight : marked) {
      const std::size_t axis = token_axis(*weight).value_or(0);
      const auto [from, to] = lengths_of(*weight, axis);
      if (to < from && !tokens) tokens = read_tokenizer(file).size();
      if (to > from || (to < from && to >= tokens)) weight->move_axis(axis, nullptr);
    }
  }

  void follow(const Decision& leader, std::size_t index, VocabularyPair& pair) {
    const Layers& layers = plan_.target_layers();
    const auto [from, to] = lengths_of(leader, index);
    const bool is_made = plan_.axes().are_made(from, to);
    const bool is_hidden_size = is_made && plan_.axes().has(from, to, AxisUse::input);
    const matching::Meaning own = matching::meaning_of(layers.path_of(*leader.target));
    Decisions unsure;
    for (const PairedAxis& axis : plan_.axes().with(from, to)) {
      Decision& decision = *axis.decision;
      if (decision.is_proven(axis.index) || decision.cause != Cause::none ||
          doubted_.contains(&decision))
        continue;
      const bool is_marked = token_axis(decision) == axis.index;
      const bool is_output = (axis.use == AxisUse::output || axis.use == AxisUse::element) &&
                             (is_marked || !is_hidden_size);
      if (is_output && token_axis(leader)) {
        decision.move_axis(axis.index, leader.axes[index].map);
      } else if ((is_output || axis.use == AxisUse::rows ||
                  (axis.use == AxisUse::input && !is_made)) &&
                 !layers.is(axis.target(), matching::is::position | matching::is::segment) &&
                 (layers.is_matrix(axis.target()) || !is_other_feature(own, axis.target()))) {
        unsure.push_back(&decision);
      }
    }
    if (!unsure.empty() && !leader.map_of(index)->is_leading()) doubt_unmoved(unsure, pair);
  }

  /// `user_embedding` is not by the tokens of `item_embedding`, but `wide/item` may be.
  bool is_other_feature(const matching::Meaning& leader, const Entry& entry) const {
    const Layers& layers = plan_.target_layers();
    const matching::Layer* layer = layers.layer_of(entry);
    if (layer != nullptr && layers.is_matrix(*layer->main().entry)) return false;
    const matching::Meaning other = matching::meaning_of(layers.path_of(entry));
    const auto is_shared = [&](const std::string& word) {
      return std::ranges::count(other.words, word) > 0;
    };
    const bool is_linear = entry.tensor.elements() == entry.tensor.shape()[0];
    return matching::have_own_words(leader, other) &&
           !(is_linear && std::ranges::any_of(leader.words, is_shared));
  }

  void doubt_unmoved(const Decisions& decisions, const VocabularyPair& pair) {
    doubted_.insert(decisions.begin(), decisions.end());
    plan_.doubts.push_back(
        {"vocabulary",
         decisions,
         "these have an axis as long as a vocabulary that has changed, but do not move with its "
         "tokens",
         {{flags_for("--vocab", decisions, plan_, "", std::array{pair.path(0), pair.path(1)}),
           "they have an index for each token"}},
         "their indices stand for something else"});
  }

  void doubt_offsets(const Decisions& decisions) {
    const auto stating = [&](const char* rows) {
      return flags_for("--vocab-offset", decisions, plan_, rows);
    };
    plan_.doubts.push_back({"vocabulary", decisions, std::string(unplaced_tokens_message),
                            offset_options(stating("=0"), stating("=1")), ""});
  }

  void doubt_tokenizers(std::span<Decision* const> marked, std::string message) {
    const Decisions decisions(marked.begin(), marked.end());
    plan_.doubts.push_back({"vocabulary",
                            decisions,
                            std::move(message),
                            {exclusion(plan_, decisions, "the tokens start afresh")},
                            "the rows that are restored still have the right tokens"});
  }

  void doubt_unread_tokenizers(const Path& from, const Path& to,
                               std::span<Decision* const> marked) {
    if (marked.empty()) return;
    for (const std::string& name : tokenizer_files(plan_.source.traits())) {
      if (model_folder::holds_tokens(name) && to.child(name).is_file() &&
          !are_same_tokenizer(from.child(name), to.child(name)))
        return doubt_tokenizers(marked,
                                formatted("the two sides differ in {}, which is not read. Give "
                                          "--vocab their tokenizer.json or .vocab files",
                                          in_quotes(name)));
    }
  }

  /// Asks when fewer than one token in `share` keeps its row.
  void doubt_few_shared_tokens(std::span<Decision* const> decisions, std::size_t axis,
                               std::int64_t share) {
    const IndexMap* map = decisions[0]->map_of(axis);
    if (map != nullptr && share * map->kept() < std::min(map->from_size(), map->to_size()))
      doubt_tokenizers(
          decisions,
          formatted("the vocabularies share only {}, so the model will be far from the old one",
                    counted(map->kept(), "token")));
  }

  /// A lookup layer that has learned its vocabulary stores it as a table from tokens to rows.
  void doubt_index_tables() {
    if (moved_.empty()) return;
    Decisions tables;
    for (const Decision* weight : plan_.weights) {
      if (facts_of(*weight->target).length_is_data && !weight->takes_length)
        tables.push_back(weight);
    }
    if (tables.empty()) return;
    plan_.doubts.push_back(
        {"vocabulary",
         tables,
         "rows move to a new vocabulary, but these tables would bring back the source's indices",
         {exclusion(plan_, tables, "they are that vocabulary")},
         "they belong to other features"});
  }

  Plan& plan_;
  ValuesByGlob offsets_;
  std::deque<VocabularyPair> pairs_;
  std::vector<Moved> moved_;
  /// By the path of their new vocabulary.
  std::map<std::string, Decisions> unsure_offsets_;
  std::set<const Decision*> doubted_;
};

}  // namespace

void move_tokens(Plan& plan, const GraftOptions& options) {
  TokenMover mover(plan, options);
  mover.move_by_options(options.vocab);
  mover.move_by_tokenizers();
  mover.follow_moved_axes();
}

}  // namespace tensorgraft
