// DeepSpeed's ZeRO. The optimizer file of each rank has its share of the float32 masters, as flat
// runs. The model file has the shapes, and all that is not trained.

#include <algorithm>
#include <array>

#include "base/text.h"
#include "formats/torch/ranks/ranks.h"
#include "formats/torch/tensors.h"
#include "tensor/kinds.h"

namespace tensorgraft::torch {
namespace {

using pickle::Type;
using pickle::Value;

constexpr std::string_view model_ending = "_model_states.pt";
constexpr std::string_view optimizer_ending = "_optim_states.pt";
constexpr std::string_view shared_model_file = "mp_rank_00_model_states.pt";

using NamedShapes = std::vector<std::pair<std::string, Shape>>;

/// Keys and values, alternating. An empty OrderedDict is only a call.
std::span<const Value> items_of(Value dict) {
  const std::optional<Value> mapping = dict.mapping();
  if (!mapping && dict.name() != "OrderedDict")
    throw data_loss("it has no dict where DeepSpeed writes one");
  return mapping ? mapping->items() : std::span<Value>();
}

NamedShapes shapes_in(Value dict) {
  NamedShapes shapes;
  const std::span<const Value> items = items_of(dict);
  for (std::size_t i = 1; i < items.size(); i += 2)
    shapes.emplace_back(items[i - 1].text(), shape_in(items[i]));
  return shapes;
}

std::int64_t elements_in(const Shape& shape) {
  return Tensor::spec(DType::float32, shape).elements();
}

bool is_deepspeed_file(std::string_view name) {
  return (name.ends_with(model_ending) || name.ends_with(optimizer_ending)) &&
         (contains(name, "mp_rank_") || name.starts_with("layer_"));
}

void refuse_other_parallelism(std::span<const std::string> names) {
  for (const std::string& name : names) {
    const char* kind = contains(name, "expert")         ? "expert"
                       : name.starts_with("layer_")     ? "pipeline"
                       : !contains(name, "mp_rank_00_") ? "tensor"
                                                        : nullptr;
    if (kind != nullptr && (is_deepspeed_file(name) || name.ends_with("-model_states.pt"))) {
      throw unimplemented(
          "this DeepSpeed run used {} parallelism, as {} shows, and only ZeRO's ranks are joined. "
          "Convert it with DeepSpeed's ds_to_universal.py",
          kind, in_quotes(name));
    }
  }
}

/// The stage is a number or a ZeroStageEnum. Python pickles an enum as a call on its number, but
/// the first releases of 3.11 and 3.12 as `getattr(ZeroStageEnum, name)`.
std::int64_t stage_in(Value value) {
  if (!value.is(Type::object)) return value.integer();
  const Value arguments = value[pickle::arguments];
  if (arguments.items().size() != 2) return arguments[0].integer();
  constexpr auto names =
      std::to_array<std::string_view>({"disabled", "optimizer_states", "gradients", "weights"});
  const auto* name = std::ranges::find(names, arguments[1].text());
  if (name == names.end())
    throw unimplemented("it has the unknown stage {}", in_quotes(arguments[1].text()));
  return name - names.begin();
}

/// One rank's share of the float32 master weights, from its optimizer file.
struct Masters {
  explicit Masters(const RankFile& file) {
    file.read([&] {
      const Value state = file.root().at("optimizer_state_dict");
      const Value count = state.at("partition_count");
      ranks = std::ranges::max(
          count.is_sequence() && !count.items().empty() ? shape_in(count) : Shape{count.integer()});
      // bfloat16 has masters at stage 0 too.
      stage = stage_in(stated(state, "zero_stage").value_or(Value::of_integer(0)));
      const std::optional<Value> listed =
          stated(state, stage == 3 ? "fp32_flat_groups" : "single_partition_of_fp32_groups");
      if (!listed) throw unimplemented("it has no float32 weights, as after an offload to NVMe");
      for (const Value group : listed->items()) {
        const Tensor run = file.tensor_at(group, formatted("group {}", groups.size()));
        groups.push_back(reshape(run, {run.elements()}));
      }
      if (const std::optional<Value> all = stated(state, "param_alignment_paddings")) {
        for (const Value group : all->items()) paddings.push_back(shape_in(group));
      }
    });
  }

  std::int64_t ranks = 0;
  std::int64_t stage = 0;
  std::vector<Tensor> groups;
  /// For each group, the elements that follow each parameter. May be empty.
  std::vector<Shape> paddings;
};

/// Whether a model file is one of several that each have a part of the model.
bool is_model_parallel(Value root) { return counts_several(root, "mp_world_size"); }

/// The kinds of parallelism that only the model file shows.
void refuse_other_parallelism(Value model, bool is_stage_3) {
  if (is_model_parallel(model))
    throw unimplemented(
        "this run used tensor or pipeline parallelism, and only ZeRO's ranks are joined");
  if (is_stage_3 && (stated(model, "ds_autoep_layers") || stated(model, "autoep_layers")))
    throw unimplemented(
        "this run used AutoEP, whose experts are not joined. Convert it with DeepSpeed's "
        "ds_to_universal.py");
}

Error unlike_model_file() {
  return data_loss(
      "the optimizer files do not hold the parameters that the model file lists. They may be from "
      "different saves");
}

/// Hands out the elements of several flat tensors in turn, as if those were one.
class Runs {
 public:
  explicit Runs(std::vector<Tensor> runs) : runs_(std::move(runs)) {
    for (const Tensor& run : runs_) left_ += run.elements();
    if (runs_.empty()) throw unlike_model_file();
  }

  std::int64_t left() const { return left_; }

  /// Appends at least one tensor, which may be empty.
  void take(std::int64_t count, std::vector<Tensor>& taken) {
    if (count < 0 || count > left_) throw unlike_model_file();
    left_ -= count;
    do {
      while (offset_ == runs_[at_].elements() && at_ + 1 < runs_.size()) {
        ++at_;
        offset_ = 0;
      }
      const std::int64_t part = std::min(count, runs_[at_].elements() - offset_);
      taken.push_back(slice_along(runs_[at_], 0, offset_, part));
      offset_ += part;
      count -= part;
    } while (count > 0);
  }

 private:
  std::vector<Tensor> runs_;
  std::size_t at_ = 0;
  std::int64_t offset_ = 0;
  std::int64_t left_ = 0;
};

/// Stages 1 and 2 lay a group's parameters end to end, and cut that among the ranks.
void add_by_group(std::span<const Masters> ranks, std::span<const NamedShapes> groups,
                  Pieces& pieces) {
  const std::vector<Shape>& paddings = ranks[0].paddings;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    std::vector<Tensor> shares;
    for (const Masters& rank : ranks) {
      if (rank.groups.size() != groups.size()) throw unlike_model_file();
      shares.push_back(rank.groups[group]);
    }
    if (!paddings.empty() &&
        (paddings.size() != groups.size() || paddings[group].size() != groups[group].size()))
      throw unlike_model_file();
    Runs runs(std::move(shares));
    for (std::size_t at = 0; const auto& [name, shape] : groups[group]) {
      std::vector<Tensor> taken;
      runs.take(elements_in(shape), taken);
      pieces.add_flat(name, shape, taken);
      if (!paddings.empty()) runs.take(std::min(paddings[group][at++], runs.left()), taken);
    }
    if (runs.left() >= 2 * std::ssize(ranks)) throw unlike_model_file();
  }
}

/// Stage 3 cuts each parameter among the ranks, and each rank lays its shares end to end.
void add_by_parameter(std::span<const Masters> ranks, std::span<const NamedShapes> groups,
                      Pieces& pieces) {
  std::vector<Runs> runs;
  for (const Masters& rank : ranks) runs.emplace_back(rank.groups);
  for (const NamedShapes& group : groups) {
    for (const auto& [name, shape] : group) {
      const std::int64_t share = (elements_in(shape) + std::ssize(runs) - 1) / std::ssize(runs);
      std::vector<Tensor> taken;
      for (Runs& rank : runs) rank.take(share, taken);
      pieces.add_flat(name, shape, taken);
    }
  }
  if (std::ranges::any_of(runs, &Runs::left)) throw unlike_model_file();
}

/// At stage 3, each rank's model file has a share of each frozen parameter.
void add_frozen(const Path& folder, const RankNames& files, const NamedShapes& frozen,
                Pieces& pieces, Damage& damage) {
  std::vector<std::vector<Tensor>> shares(frozen.size());
  for (const auto& [rank, name] : files) {
    const RankFile file(folder.child(name), damage);
    std::map<std::string, Tensor> fragments;
    for (const Entry& entry : file.entries_below("frozen_param_fragments"))
      fragments.emplace(entry.name, entry.tensor);
    for (std::size_t at = 0; at < frozen.size(); ++at) {
      const auto found = fragments.find(frozen[at].first);
      if (found == fragments.end())
        throw data_loss("the file lacks its share of it")
            .in_tensor(frozen[at].first)
            .in_file(file.path().text());
      shares[at].push_back(found->second);
    }
  }
  for (std::size_t at = 0; at < frozen.size(); ++at)
    pieces.add_flat(frozen[at].first, frozen[at].second, shares[at]);
}

/// Adds all that has no master from the model's own state dict, and ties the shared names.
void add_untrained(const RankFile& model, bool is_emptied, Pieces& pieces, Damage& damage) {
  const std::vector<Entry> module = model.entries_below("module");
  if (const std::optional<Value> shared = stated(model.root(), "shared_params")) {
    const std::span<const Value> items = items_of(*shared);
    for (std::size_t i = 1; i < items.size(); i += 2) {
      const std::array names{std::string(items[i - 1].text()), std::string(items[i].text())};
      // Either name may be the one that has the master.
      if (!pieces.has(names[0])) pieces.tie(names[0], names[1]);
      if (!pieces.has(names[1])) pieces.tie(names[1], names[0]);
    }
  }
  std::map<std::uint32_t, std::string> ties;
  for (const Entry& entry : module) {
    if (entry.tie != 0 && pieces.has(entry.name)) ties.emplace(entry.tie, entry.name);
  }
  const std::span<const Value> buffers = stated(model.root(), "buffer_names")
                                             ? model.root().at("buffer_names").items()
                                             : std::span<Value>();
  for (const Entry& entry : module) {
    if (pieces.has(entry.name)) continue;
    if (is_emptied && entry.tensor.elements() == 0 &&
        std::ranges::count(buffers, entry.name, &Value::text) == 0) {
      damage.add(
          data_loss(
              "no rank has its values. An old DeepSpeed left frozen and shared parameters out")
              .in_file(model.path().text())
              .in_tensor(entry.name));
    } else if (entry.tie != 0 && !ties.emplace(entry.tie, entry.name).second) {
      pieces.tie(entry.name, ties.at(entry.tie));
    } else {
      pieces.add_whole(entry.name, entry.tensor);
    }
  }
}

/// In the order of the ranks. Empty when the folder has no optimizer file.
std::vector<Masters> read_masters(const Path& folder, std::span<const std::string> names,
                                  Damage& damage) {
  RankNames optimizers = ranks_among(names, "bf16_zero_pp_rank_#_mp_rank_00_optim_states.pt");
  const RankNames plain = ranks_among(names, "zero_pp_rank_#_mp_rank_00_optim_states.pt");
  if (!plain.empty() && !optimizers.empty())
    throw data_loss(
        "it has the optimizer files of two saves, with and without 'bf16_'. Move one set away");
  optimizers.insert(plain.begin(), plain.end());

  std::vector<Masters> ranks;
  for (const auto& [rank, name] : optimizers) {
    ranks.emplace_back(RankFile(folder.child(name), damage));
    if (std::optional<Error> missing =
            ranks.size() == 1 ? missing_ranks(optimizers, ranks[0].ranks) : std::nullopt)
      throw std::move(*missing);
  }
  return ranks;
}

/// The masters come in the order of the optimizer's groups, which is not the model's.
void sort_as_in_module(std::vector<Entry>& entries, const RankFile& model) {
  std::map<std::string, std::size_t> positions;
  for (const Entry& entry : model.entries_below("module"))
    positions.emplace(entry.name, positions.size());
  std::ranges::stable_sort(entries, {}, [&](const Entry& entry) { return positions[entry.name]; });
}

bool has_deepspeed_files(std::span<const std::string> names) {
  return std::ranges::any_of(names, is_deepspeed_file);
}

Contents join_deepspeed(const Path& folder, std::span<const std::string> names, Damage& damage) {
  refuse_other_parallelism(names);
  const RankNames models = ranks_among(names, "zero_pp_rank_#_mp_rank_00_model_states.pt");
  const std::vector<Masters> ranks = read_masters(folder, names, damage);
  const bool is_stage_3 = ranks.empty() ? !models.empty() : ranks[0].stage == 3;
  if (is_stage_3 && ranks.empty())
    throw not_found("ZeRO 3 keeps the weights in the files *{}, which are missing",
                    optimizer_ending);
  const Path model_path =
      folder.child((is_stage_3 ? "zero_pp_rank_0_" : "") + std::string(shared_model_file));
  if (!model_path.is_file())
    throw not_found("this file is missing. It has the names and the shapes")
        .in_file(model_path.text());
  const RankFile model(model_path, damage);

  Pieces pieces;
  model.read([&] {
    refuse_other_parallelism(model.root(), is_stage_3);
    std::vector<NamedShapes> groups;
    for (const Value group :
         ranks.empty() ? std::span<Value>() : model.root().at("param_shapes").items())
      groups.push_back(shapes_in(group));
    if (!ranks.empty()) (is_stage_3 ? add_by_parameter : add_by_group)(ranks, groups, pieces);
    const std::optional<Value> frozen = stated(model.root(), "frozen_param_shapes");
    if (is_stage_3 && frozen && !shapes_in(*frozen).empty()) {
      if (std::optional<Error> missing = missing_ranks(models, std::ssize(ranks)))
        throw std::move(*missing).in_file(folder.text());
      add_frozen(folder, models, shapes_in(*frozen), pieces, damage);
    }
    add_untrained(model, is_stage_3, pieces, damage);
  });
  const std::int64_t stage = ranks.empty() ? 0 : ranks[0].stage;
  Contents joined =
      joined_model(pieces, folder, stage > 0 ? formatted("DeepSpeed ZeRO {}", stage) : "DeepSpeed",
                   std::max<std::int64_t>(std::ssize(ranks), 1), damage);
  sort_as_in_module(joined.entries, model);
  if (ranks.empty() && stated(model.root(), "param_shapes")) {
    joined.traits.notes.push_back(
        formatted("the files *{} with the float32 weights are missing, so these are the model's "
                  "own, which may be rounded",
                  optimizer_ending));
  }
  return joined;
}

void note_one_deepspeed_rank(const Path& /*path*/, const ObjectTree& tree, Contents& file) {
  const Value root = tree.archive.root;
  const std::optional<Value> state = root.find("optimizer_state_dict");
  const bool has_masters = state && state->find("partition_count");
  // At stage 3 the state dict has no values for the parameters.
  const bool is_emptied =
      root.find("module") && stated(root, "param_shapes") &&
      std::ranges::any_of(file.entries, [](const Entry& entry) {
        return entry.name.starts_with("module.") && entry.tensor.shape() == Shape{0};
      });
  if (!has_masters && !is_emptied && !(root.find("module") && is_model_parallel(root))) return;
  std::ranges::for_each(file.entries, mark_as_piece);
  note_one_rank(file, "a DeepSpeed checkpoint",
                formatted("all files *{} and *{}", optimizer_ending, model_ending));
}

}  // namespace

RankLayout deepspeed_layout() {
  return {has_deepspeed_files, join_deepspeed, note_one_deepspeed_rank};
}

}  // namespace tensorgraft::torch
