#include "formats/torch/ranks/distributed_tensor.h"

#include <algorithm>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/torch/tensors.h"

namespace tensorgraft::torch {
namespace {

using pickle::Type;
using pickle::Value;

/// A class with __slots__ keeps them in the second half of its state.
Value slots_in(Value state) { return state.is(Type::tuple) ? state[1] : state; }
Value slots_of(Value object) { return slots_in(object[pickle::state]); }

/// The ranks in a size, or in a nested tuple of sizes.
std::int64_t product_of(Value sizes, int depth = 0) {
  std::int64_t product = sizes.is_sequence() ? 1 : sizes.integer();
  for (const Value size : sizes.is_sequence() && depth < 2 ? sizes.items() : std::span<Value>())
    product = std::min(product * product_of(size, depth + 1), limits::ranks + 1);
  if (product < 1 || product > limits::ranks) throw data_loss("its mesh is damaged");
  return product;
}

Shape shape_of_mesh(Value mesh) {
  const std::optional<Value> layout = mesh.find("_layout");
  Shape shape;
  if (const std::optional<Value> axes = layout ? layout->find("axes") : std::nullopt) {
    for (const Value axis : axes->items()) shape.push_back(product_of(axis.at("shape")));
    return shape;
  }
  // torch 2.9 has one layout for all axes, and older ones a tensor of ranks.
  const std::optional<RebuildCall> ranks = layout ? std::nullopt : RebuildCall::of(mesh.at("mesh"));
  const Value sizes = ranks ? ranks->arguments[2] : layout.value_or(mesh).at("shape");
  for (const Value size : sizes.items()) shape.push_back(product_of(size));
  return shape;
}

/// One axis of a mesh that cuts a tensor.
struct MeshCut {
  std::size_t axis;
  std::int64_t parts;
  std::int64_t own;
  /// For FSDP over tensor parallelism: into how many parts the later cuts have made it already.
  std::int64_t earlier_parts = 1;
};

std::vector<MeshCut> cuts_in(Value spec, std::size_t rank) {
  const Value mesh = spec.at("mesh");
  const Shape sizes = shape_of_mesh(mesh);
  const Shape own = shape_in(mesh.at("_coordinate_on_dim"));
  const std::span<const Value> placements = spec.at("placements").items();
  if (sizes.size() != own.size() || sizes.size() != placements.size() ||
      sizes.size() > limits::rank)
    throw data_loss("its mesh is damaged");
  std::vector<MeshCut> cuts;
  for (std::size_t at = 0; at < sizes.size(); ++at) {
    const std::string_view kind = placements[at].name();
    if (kind == "Replicate") continue;
    if (kind != "Shard" && kind != "_StridedShard")
      throw unimplemented("its placement is {}, which is no piece of it", in_quotes(kind));
    const std::int64_t stated = placements[at].at("dim").integer();
    const auto axis = static_cast<std::size_t>(stated) + (stated < 0 ? rank : 0);
    if (axis >= rank || own[at] < 0 || own[at] >= sizes[at]) throw data_loss("its mesh is damaged");
    cuts.push_back({axis, sizes[at], own[at],
                    kind == "Shard" ? 1 : placements[at].at("split_factor").integer()});
  }
  const std::optional<Value> orders = spec.find("shard_order");
  for (const Value order : orders && orders->is_sequence() ? orders->items() : std::span<Value>()) {
    if (!std::ranges::is_sorted(shape_in(order[pickle::arguments][1])) &&
        std::ranges::count(cuts, 1, &MeshCut::earlier_parts) == std::ssize(cuts))
      throw unimplemented("its shard_order is not that of its mesh");
  }
  return cuts;
}

/// Cuts apply from left to right, except that a strided one waits for those after it.
void apply_cuts(std::span<const MeshCut> cuts, Box& box) {
  if (cuts.empty()) return;
  const MeshCut& cut = cuts[0];
  std::int64_t later_parts = 1;
  for (const MeshCut& later : cuts.subspan(1))
    later_parts = std::min(later_parts * (later.axis == cut.axis ? later.parts : 1), limits::ranks);
  const bool waits = cut.earlier_parts != 1;
  if (waits && cut.earlier_parts != later_parts)
    throw unimplemented(
        "its placement is a _StridedShard that no later axis of its mesh completes");
  if (waits) apply_cuts(cuts.subspan(1), box);
  std::int64_t& size = box.size[cut.axis];
  const std::int64_t share = (size + cut.parts - 1) / cut.parts;
  const std::int64_t skipped = std::min(share * cut.own, size);
  box.start[cut.axis] += skipped;
  size = std::min(share, size - skipped);
  if (!waits) apply_cuts(cuts.subspan(1), box);
}

}  // namespace

std::optional<DistributedTensor> DistributedTensor::of(Value value) {
  const auto call_of = [](Value object, std::string_view function) {
    const bool is_call = object.is(Type::object) && object.name().starts_with(function) &&
                         object[pickle::arguments].is(Type::tuple);
    return is_call ? object[pickle::arguments].items() : std::span<Value>();
  };
  if (const auto parameter = call_of(value, "_rebuild_parameter"); !parameter.empty())
    value = parameter[0];
  const std::span<const Value> call = call_of(value, "_rebuild_from_type");
  if (call.size() < 4 || (call[1].name() != "DTensor" && call[1].name() != "ShardedTensor"))
    return std::nullopt;
  return DistributedTensor(value[pickle::arguments]);
}

bool DistributedTensor::is_dtensor() const { return call_[1].name() == "DTensor"; }

Shape DistributedTensor::shape() const {
  return Tensor::spec(DType::uint8, shape_in(call_[2][2])).shape();
}

std::vector<DistributedTensor::Shard> DistributedTensor::shards() const {
  std::vector<Shard> shards;
  if (!is_dtensor()) {
    for (const Value shard : call_[3][0].items()) {
      const Value metadata = slots_of(slots_of(shard).at("metadata"));
      shards.push_back(
          {{shape_in(metadata.at("shard_offsets")), shape_in(metadata.at("shard_sizes"))},
           slots_of(shard).at("tensor")});
    }
    return shards;
  }
  const Value state = slots_in(call_[3]);
  const Value spec = state.at("_spec");
  // A rank outside the tensor's mesh has no coordinate.
  if (spec.at("mesh").at("_coordinate_on_dim").is(Type::none)) return shards;
  Box box{Shape(shape().size()), shape()};
  apply_cuts(cuts_in(spec, box.size.size()), box);
  return {{box, state.at("_local_tensor")}};
}

std::int64_t DistributedTensor::ranks() const {
  if (!is_dtensor()) return call_[3][2].at("global_world_size").integer();
  std::int64_t ranks = 1;
  for (const std::int64_t size : shape_of_mesh(slots_in(call_[3]).at("_spec").at("mesh")))
    ranks = std::min(ranks * size, limits::ranks + 1);
  return ranks;
}

}  // namespace tensorgraft::torch
